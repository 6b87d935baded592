#include "core/rows/sample.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "absl/status/status_macros.h"

namespace lengthwise {
namespace {

// The values to draw from: the input's range, unless that says nothing about what suits the model.
Range SampleRange(const Leaf& leaf) {
  const DType dtype = leaf.spec.dtype;
  const Range limits = DTypeLimits(dtype);
  const Range range = leaf.spec.range.value_or(limits);
  if (!IsFloating(dtype)) {
    const bool any = range.min == limits.min && range.max == limits.max && DTypeBytes(dtype) > 2;
    return any ? Range{.min = 0, .max = 1} : range;
  }
  // A value shared by the batch is usually a scale, such as a temperature.
  const Number centre = leaf.batched() ? 0 : 1;
  const Number spread = leaf.batched() ? 2 : 0;
  const Number nearest = std::clamp(centre, range.min, range.max);
  return {.min = std::max(range.min, nearest - spread),
          .max = std::min(range.max, nearest + spread)};
}

HostTensor RandomTensor(const Leaf& leaf, const Dims& dims, uint64_t seed) {
  HostTensor tensor = MakeHostTensor(leaf.spec.dtype, dims);
  const Range range = SampleRange(leaf);
  const bool whole = !IsFloating(tensor.dtype);
  const Number width = range.max - range.min + (whole ? 1 : 0);
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> unit;
  std::byte* const data = MutableViewOf(tensor).data;
  for (size_t at = 0; at < tensor.bytes.size(); at += DTypeBytes(tensor.dtype)) {
    const Number offset = width * unit(random);
    const Number value = range.min + (whole ? std::floor(offset) : offset);
    Store(tensor.dtype, std::min(value, range.max), data + at);
  }
  return tensor;
}

}  // namespace

absl::StatusOr<OwnedRequest> OwnedRequest::Create(const Signature& signature,
                                                  std::vector<NamedTensor> tensors,
                                                  int64_t max_items) {
  OwnedRequest owned;
  owned.tensors_ = std::move(tensors);
  std::vector<SentTensor> sent;
  sent.reserve(owned.tensors_.size());
  for (const auto& [name, tensor] : owned.tensors_) {
    sent.push_back(
        {.name = name, .dtype = tensor.dtype, .dims = tensor.dims, .bytes = tensor.bytes});
  }
  ABSL_ASSIGN_OR_RETURN(owned.request_, Request::Create(signature, sent, max_items));
  return owned;
}

bool CanSample(const Signature& signature) {
  return std::ranges::none_of(signature.inputs, [](const Leaf& leaf) {
    return leaf.Has(Axis::Kind::kModel) || leaf.Has(Axis::Kind::kAny);
  });
}

absl::StatusOr<OwnedRequest> Sample(const Signature& signature, const Lengths& lengths,
                                    uint64_t seed) {
  Bindings bindings(signature);
  std::ranges::copy(lengths, bindings.sizes().begin());
  std::vector<NamedTensor> tensors;
  for (const Leaf& leaf : signature.inputs) {
    if (!leaf.required()) continue;
    const uint64_t leaf_seed =
        (leaf.batched() ? seed * signature.inputs.size() : 0) + tensors.size();
    tensors.push_back(
        {.name = leaf.spec.wire_name,
         .tensor = RandomTensor(leaf, DimsOf(bindings.Expand(leaf.item_axes)), leaf_seed)});
  }
  return OwnedRequest::Create(signature, std::move(tensors), /*max_items=*/1);
}

}  // namespace lengthwise
