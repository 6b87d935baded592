#include "core/padding/padders.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/annotation/checks.h"
#include "core/base/status.h"
#include "core/padding/tensors.h"

namespace lengthwise {
namespace {

class SlotsAsBatch final : public PaddedBatch {
 public:
  explicit SlotsAsBatch(const MutableSlots& slots) : slots_(slots) {}

  int64_t rows() const override { return slots_.size(); }

  at::Tensor Real(int64_t row) const override { return Borrow(slots_.Real(Checked(row))); }

  std::vector<at::Tensor> Gaps(int64_t row) override {
    EnsureFilled();
    std::vector<at::Tensor> gaps;
    slots_.ForEachGap(Checked(row), [&](const MutableView& gap) { gaps.push_back(Borrow(gap)); });
    return gaps;
  }

  absl::Status FillGaps(const PadValue& value) override {
    Shape shape;
    for (const Extent& extent : slots_.form()) shape.push_back(*extent.axis);
    ABSL_RETURN_IF_ERROR(CheckPadValue(value, slots_.dtype(), shape));
    lengthwise::FillGaps(slots_, value);
    filled_ = true;
    return absl::OkStatus();
  }

  // A padder that misses a cell must not leave an earlier batch's data there.
  void EnsureFilled() {
    if (!std::exchange(filled_, true)) lengthwise::FillGaps(slots_, PadValue());
  }

 private:
  int64_t Checked(int64_t row) const {
    TORCH_CHECK_INDEX(row >= 0 && row < rows(), "the batch has ", rows(), " rows, got row ", row);
    return row;
  }

  const MutableSlots& slots_;
  bool filled_ = false;
};

absl::StatusOr<PadValue> ToPadValue(const at::Tensor& tensor) {
  if (const absl::Status readable = ViewOf(tensor).status(); !readable.ok()) {
    return About("the value of a CDimPadder", readable);
  }
  const at::Tensor dense = tensor.cpu().contiguous();
  const View view = *ViewOf(dense);
  PadValue value{.dims = view.dims, .values = std::vector<Number>(dense.numel())};
  for (size_t i = 0; i < value.values.size(); ++i) {
    value.values[i] = Load(view.dtype, view.data + i * DTypeBytes(view.dtype));
  }
  return value;
}

}  // namespace

absl::Status ZeroPadder::Fill(PaddedBatch& batch) const { return batch.FillGaps(PadValue()); }

ScalarPadder::ScalarPadder(Number value) : value_(value) {}

absl::Status ScalarPadder::Fill(PaddedBatch& batch) const {
  return batch.FillGaps({.values = {value_}});
}

CDimPadder::CDimPadder(const at::Tensor& value) : value_(ToPadValue(value)) {}

absl::Status CDimPadder::Fill(PaddedBatch& batch) const {
  return value_.ok() ? batch.FillGaps(*value_) : value_.status();
}

absl::StatusOr<std::vector<GapFiller>> MakeFillers(const Signature& signature,
                                                   const Padders& padders) {
  std::vector<std::string_view> names;
  names.reserve(signature.inputs.size());
  for (const Leaf& leaf : signature.inputs) names.push_back(leaf.spec.name);
  std::vector<GapFiller> fillers(names.size());
  for (const auto& [name, padder] : padders) {
    const size_t input = std::ranges::find(names, name) - names.begin();
    if (input == names.size()) {
      return Invalid("there is no leaf %s to pad; %s", Quote(name), Suggest(name, names));
    }
    if (!padder) return Invalid("the padder for %s is null", Quote(name));
    if (signature.inputs[input].spec.derive == Derive::kMask) {
      return Invalid("%s is a mask, which is 0 on padding; remove its padder", Quote(name));
    }
    if (signature.inputs[input].marks_padding()) {
      return Invalid("%s is a mask, whose derive says what padding holds; remove its padder",
                     Quote(name));
    }
    fillers[input] = [padder](const MutableSlots& slots) {
      SlotsAsBatch batch(slots);
      absl::Status filled = padder->Fill(batch);
      batch.EnsureFilled();
      return filled;
    };
  }
  return fillers;
}

}  // namespace lengthwise
