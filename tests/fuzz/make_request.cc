#include "tests/fuzz/make_request.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>
#include <vector>

#include "core/rows/view.h"

namespace lengthwise::fuzz {
namespace {

constexpr int64_t kLongest = 20;
constexpr int64_t kMostElements = 256;

class Maker {
 public:
  Maker(const Signature& signature, uint64_t seed)
      : signature_(signature), random_(seed), rows_(Between(1, 3)) {
    for (size_t label = 0; label < signature.labels.size(); ++label) {
      sizes_.push_back(ChooseSizes(label));
    }
    for (int64_t row = 0; row < rows_; ++row) {
      std::vector<Interval>& real = real_.emplace_back();
      for (size_t label = 0; label < signature.input_length_count; ++label) {
        const int64_t sent = sizes_[label][0];
        const Length& length = signature.lengths[label];
        const int64_t size =
            std::min(std::max(length.RoundDown(Between(sent / 2, sent)), LeastStep(length)), sent);
        real.push_back({.start = Between(0, sent - size), .size = size});
      }
    }
  }

  inference::ModelInferRequest Make() {
    inference::ModelInferRequest message;
    const bool has_batch_axis = rows_ > 1 || Between(0, 1) == 0;
    for (const Leaf& leaf : signature_.inputs) {
      if (!leaf.sendable() || (!leaf.required() && Between(0, 1) == 0)) continue;
      Add(leaf, has_batch_axis, message);
    }
    return message;
  }

 private:
  int64_t Between(int64_t least, int64_t most) { return least + random_() % (most - least + 1); }

  Dims ChooseSizes(size_t label) {
    if (label >= signature_.input_length_count) {
      return Dims(signature_.labels[label].starts_with('.') ? Between(0, 2) : 1, Between(1, 2));
    }
    const Length& length = signature_.lengths[label];
    const int64_t most = std::min(length.LongestAccepted().value_or(kLongest) + 1, kLongest);
    return {length.RoundDown(Between(std::min(length.spec.min, most), most))};
  }

  // Rounding down alone would empty most short rows.
  static int64_t LeastStep(const Length& length) {
    return length.spec.multiple_of > 1 ? length.spec.multiple_of : 0;
  }

  void Add(const Leaf& leaf, bool has_batch_axis, inference::ModelInferRequest& message) {
    Dims dims = {leaf.batched() ? rows_ : 1};
    std::vector<int> lengths = {-1};  // For each axis, its label if it is a length.
    for (const LeafAxis& axis : leaf.item_axes) {
      const Dims sizes = axis.id < 0 ? Dims{axis.size} : sizes_[axis.id];
      dims.insert(dims.end(), sizes.begin(), sizes.end());
      lengths.resize(dims.size(), axis.is_length() ? axis.id : -1);
    }
    const int64_t count = CountElements(dims).value_or(kMostElements + 1);
    if (count > kMostElements) return;

    const DType dtype = leaf.spec.dtype;
    std::string& bytes = *message.add_raw_input_contents();
    bytes.resize(count * DTypeBytes(dtype));
    for (int64_t at = 0; at < count; ++at) {
      const bool mask = leaf.spec.derive == Derive::kMask;
      Store(dtype, mask ? static_cast<Number>(IsReal(dims, lengths, at)) : Value(leaf),
            reinterpret_cast<std::byte*>(&bytes[at * DTypeBytes(dtype)]));
    }
    inference::ModelInferRequest::InferInputTensor& input = *message.add_inputs();
    input.set_name(leaf.spec.wire_name);
    input.set_datatype(DTypeWireName(dtype));
    input.mutable_shape()->Add(dims.begin() + (leaf.batched() && has_batch_axis ? 0 : 1),
                               dims.end());
  }

  bool IsReal(const Dims& dims, const std::vector<int>& lengths, int64_t at) const {
    const std::vector<Interval>& real = real_[at / (*CountElements(dims) / dims[0])];
    for (size_t axis = dims.size(); axis-- > 0; at /= dims[axis]) {
      if (lengths[axis] < 0) continue;
      const Interval interval = real[lengths[axis]];
      if (at % dims[axis] < interval.start || at % dims[axis] >= interval.end()) return false;
    }
    return true;
  }

  // An input with no batch axis takes few values, so that requests often share a batch.
  Number Value(const Leaf& leaf) {
    Range range = leaf.spec.range.value_or(DTypeLimits(leaf.spec.dtype));
    for (size_t row = 0; leaf.below >= 0 && row < real_.size(); ++row) {
      range.max = std::clamp<Number>(real_[row][leaf.below].size - 1, range.min, range.max);
    }
    return std::clamp<Number>(Between(1, leaf.batched() ? 99 : 2), range.min, range.max);
  }

  const Signature& signature_;
  std::minstd_rand random_;
  int64_t rows_;
  std::vector<Dims> sizes_;  // For each label: its size, or those of its interval of axes.
  std::vector<std::vector<Interval>> real_;  // For each row and input length: what its masks mark.
};

}  // namespace

inference::ModelInferRequest MakeRequest(const Signature& signature, uint64_t seed) {
  return Maker(signature, seed).Make();
}

}  // namespace lengthwise::fuzz
