// The half of Collation that makes a module's inputs.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "absl/log/absl_check.h"

#include "core/base/status.h"
#include "core/padding/collation.h"

namespace lengthwise {
namespace {

// 0, 1, ... up to `count`.
HostTensor Counting(DType dtype, int64_t count) {
  HostTensor numbers = MakeHostTensor(dtype, {count});
  std::byte* const data = MutableViewOf(numbers).data;
  for (int64_t i = 0; i < count; ++i) Store(dtype, i, data + i * DTypeBytes(dtype));
  return numbers;
}

PadValue DefaultPad(Derive derive) {
  if (derive == Derive::kAdditiveMask)
    return {.values = {-std::numeric_limits<Number>::infinity()}};
  return derive == Derive::kPaddingMask ? PadValue{.values = {1}} : PadValue();
}

}  // namespace

void FillGaps(const MutableSlots& slots, const PadValue& value) {
  if (std::ranges::all_of(value.values, [](Number v) { return v == 0 && !std::signbit(v); })) {
    for (int64_t slot = 0; slot < slots.size(); ++slot) slots.ForEachGap(slot, Zero);
    return;
  }
  HostTensor stored = MakeHostTensor(slots.dtype(), value.dims);
  const MutableView elements = MutableViewOf(stored);
  for (size_t i = 0; i < value.values.size(); ++i) {
    Store(stored.dtype, value.values[i], elements.data + i * DTypeBytes(stored.dtype));
  }
  // The value follows the integer axes, and repeats along all the others.
  View pattern{.data = elements.data, .dtype = stored.dtype};
  size_t fixed = 0;
  for (const Extent& extent : slots.form()) {
    const bool follows = extent.axis->kind == Axis::Kind::kFixed && !value.dims.empty();
    pattern.strides.push_back(follows ? elements.strides[fixed++] : 0);
  }
  for (int64_t slot = 0; slot < slots.size(); ++slot) {
    slots.ForEachGap(slot, [&](const MutableView& gap) {
      pattern.dims = gap.dims;
      Copy(pattern, gap);
    });
  }
}

Collation::Collation(const Signature& signature, const ShapeGrid& grid,
                     std::span<const Row* const> rows)
    : signature_(signature),
      rows_(rows),
      frame_(Frame::Plan(signature, grid, rows)),
      bindings_(signature) {
  for (size_t input = 0; input < signature.inputs.size(); ++input) {
    const Leaf& leaf = signature.inputs[input];
    if (leaf.spec.derive != Derive::kNone) continue;
    ABSL_CHECK_OK(bindings_.Match(leaf, leaf.item_axes, rows[0]->inputs[input].dims).status());
  }
  for (size_t label = 0; label < frame_.lengths.size(); ++label) {
    bindings_.sizes()[label] = frame_.lengths[label].size;
  }
}

Form Collation::InputForm(size_t input) const {
  const Leaf& leaf = signature_.inputs[input];
  Form form = bindings_.Expand(frame_.ModuleAxes(leaf));
  for (Extent& extent : form) {
    if (extent.axis->kind == Axis::Kind::kBatch) extent.size = frame_.slots;
  }
  if (leaf.spec.derive == Derive::kOffsets) ++form[0].size;
  if (leaf.spec.derive == Derive::kBatchSizes) form[0].size = frame_.lengths[0].real.front();
  return form;
}

absl::Status Collation::Collate(size_t input, const MutableView& batch,
                                const GapFiller& filler) const {
  const Leaf& leaf = signature_.inputs[input];
  if (leaf.counts()) return WriteCounts(leaf, batch);
  if (!leaf.batched()) {
    Copy(rows_[0]->inputs[input], batch);
    return absl::OkStatus();
  }
  const Form form = InputForm(input);
  if (leaf.spec.derive == Derive::kNone) {
    const std::vector<int64_t>& order = frame_.row_in_slot;
    Place(form, batch, [&](int64_t slot) -> const View& {
      return rows_[order[slot < std::ssize(order) ? slot : 0]]->inputs[input];
    });
  } else {
    PlaceDerived(leaf, form, batch);
  }
  if (!leaf.Has(Axis::Kind::kLength)) return absl::OkStatus();
  const MutableSlots slots(frame_, form, batch);
  if (filler) return About(leaf.entry.subject, filler(slots));
  FillGaps(slots, leaf.spec.pad ? *leaf.spec.pad : DefaultPad(leaf.spec.derive));
  return absl::OkStatus();
}

void Collation::Place(const Form& form, const MutableView& batch,
                      absl::FunctionRef<const View&(int64_t slot)> cells_of) const {
  const bool merged = frame_.packed() && form[0].axis->is_length();
  if (merged && frame_.layout == Layout::kPackedSteps) {
    frame_.ForEachStep([&](int64_t slot, int64_t step, int64_t index) {
      View from = cells_of(slot);
      MutableView to = batch;
      from.Narrow(0, {.start = step, .size = 1});
      to.Narrow(0, {.start = index, .size = 1});
      Copy(from, to);
    });
    return;
  }
  const MutableSlots slots(frame_, form, batch);
  const int64_t filled = merged ? std::ssize(rows_) : frame_.slots;
  for (int64_t slot = 0; slot < filled; ++slot) Copy(cells_of(slot), slots.Real(slot));
}

// The real cells of a mask are ones, or zeros if it marks the padding instead. Those of positions
// are a count along the length.
void Collation::PlaceDerived(const Leaf& leaf, const Form& form, const MutableView& batch) const {
  const MutableSlots slots(frame_, form, batch);
  const auto length = std::ranges::find_if(
      slots.form(), [](const Extent& extent) { return extent.axis->is_length(); });
  const bool mask = leaf.marks_padding();
  const HostTensor numbers =
      Counting(batch.dtype, mask ? 2 : std::ranges::max(frame_.lengths[length->axis->id].real));
  View cells = View::Broadcast(ViewOf(numbers).data, batch.dtype, DimsOf(slots.form()));
  if (leaf.spec.derive == Derive::kMask) {
    cells.data += DTypeBytes(batch.dtype);
  } else if (!mask) {
    cells.strides[length - slots.form().begin()] = DTypeBytes(batch.dtype);
  }
  Place(form, batch, [&](int64_t slot) -> const View& {
    cells.dims = slots.Real(slot).dims;
    return cells;
  });
}

absl::Status Collation::WriteCounts(const Leaf& leaf, const MutableView& batch) const {
  Frame::Length length = frame_.lengths[leaf.of];
  std::vector<int64_t> counts;
  if (leaf.spec.derive == Derive::kOffsets) {
    length.Accumulate();
    counts = std::move(length.starts);
  } else if (leaf.spec.derive == Derive::kShared) {
    counts.resize(frame_.slots);
    for (size_t row = 1; row < rows_.size(); ++row)
      counts[row] = rows_[row]->SharedWith(rows_[row - 1]);
  } else {
    counts = leaf.spec.derive == Derive::kLengths ? std::move(length.real) : frame_.BatchSizes();
  }
  for (size_t i = 0; i < counts.size(); ++i) {
    std::byte* const element = batch.data + i * batch.strides[0];
    const bool held = Holds(batch.dtype, counts[i]);
    if (held) Store(batch.dtype, counts[i], element);
    if (held && Load(batch.dtype, element) == counts[i]) continue;
    return absl::ResourceExhaustedError(
        absl::StrFormat("%s: %s cannot count to %d; use int32 or int64", leaf.entry.subject,
                        DTypeName(batch.dtype), counts[i]));
  }
  return absl::OkStatus();
}

}  // namespace lengthwise
