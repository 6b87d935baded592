// Where each row of a batch lies in the batch's tensors.
#ifndef LENGTHWISE_CORE_PADDING_FRAME_H_
#define LENGTHWISE_CORE_PADDING_FRAME_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"

#include "core/annotation/bindings.h"
#include "core/annotation/signature.h"
#include "core/grouping/shape_grid.h"
#include "core/rows/row.h"

namespace lengthwise {

// A slot is one index of the batch axis. The rows take the first slots. If the grid has more,
// padded layouts fill them with copies of the first, since an empty row can give NaN; packed
// layouts leave them empty.
struct Frame {
  struct Length {
    // Sets `starts`, and returns their total.
    int64_t Accumulate();

    Side side = Side::kPost;
    int64_t size = 0;             // Padded; in a packed layout, the total.
    std::vector<int64_t> real;    // By slot.
    std::vector<int64_t> starts;  // Packed layouts only: by slot, and one more for the end.
  };

  static Frame Plan(const Signature& signature, const ShapeGrid& grid,
                    std::span<const Row* const> rows);

  bool packed() const { return layout != Layout::kPadded; }

  // The axes of a leaf as the module sees it: packing merges `b` into the length that follows.
  std::span<const LeafAxis> ModuleAxes(const Leaf& leaf) const;

  // For packed_steps: the number of rows that are alive at each step.
  std::vector<int64_t> BatchSizes() const;

  // For packed_steps: calls `visit` for each cell, with its index in the packed order.
  void ForEachStep(absl::FunctionRef<void(int64_t slot, int64_t step, int64_t index)> visit) const;

  Layout layout = Layout::kPadded;
  int64_t slots = 0;
  std::vector<int64_t> row_in_slot;  // One for each row. packed_steps puts the longest first.
  std::vector<Length> lengths;       // By label.
};

// The slots of one tensor of a padded or packed batch. It only does arithmetic on the address, so
// the tensor may be on any device.
template <typename Byte>
class Slots {
 public:
  // `form` describes `batch`. `frame` must outlive this.
  Slots(const Frame& frame, const Form& form, BasicView<Byte> batch)
      : count_(frame.slots), slot_(std::move(batch)) {
    for (size_t axis = 0; axis < form.size(); ++axis) {
      if (form[axis].axis->kind == Axis::Kind::kBatch) {
        slot_stride_ = slot_.strides[axis];
        slot_.Select(axis, 0);
        continue;
      }
      if (form[axis].axis->is_length()) {
        varying_.push_back({.axis = form_.size(), .length = &frame.lengths[form[axis].axis->id]});
      }
      form_.push_back(form[axis]);
    }
  }

  int64_t size() const { return count_; }
  DType dtype() const { return slot_.dtype; }

  // Of the views that Real and ForEachGap give.
  const Form& form() const { return form_; }

  // The cells of a slot that hold its row.
  BasicView<Byte> Real(int64_t slot) const {
    BasicView<Byte> cells = Whole(slot);
    for (const Varying& varying : varying_) cells.Narrow(varying.axis, RealInterval(varying, slot));
    return cells;
  }

  // Calls `visit` on blocks that cover the slot's other cells once. In a packed batch, any cells
  // after the last row count as the last slot's.
  template <typename Visitor>
  void ForEachGap(int64_t slot, const Visitor& visit) const {
    BasicView<Byte> cells = Whole(slot);
    for (const Varying& varying : varying_) {
      const Interval real = RealInterval(varying, slot);
      const Interval gap =
          varying.length->side == Side::kPre
              ? Interval{.start = 0, .size = real.start}
              : Interval{.start = real.end(), .size = slot_.dims[varying.axis] - real.end()};
      if (gap.size > 0 && (varying.length->starts.empty() || slot + 1 == count_)) {
        cells.Narrow(varying.axis, gap);
        visit(cells);
        cells.data -= gap.start * cells.strides[varying.axis];
      }
      cells.Narrow(varying.axis, real);
    }
  }

 private:
  struct Varying {
    size_t axis;
    const Frame::Length* length;
  };

  BasicView<Byte> Whole(int64_t slot) const {
    BasicView<Byte> cells = slot_;
    cells.data += slot * slot_stride_;
    return cells;
  }

  Interval RealInterval(const Varying& varying, int64_t slot) const {
    const Frame::Length& length = *varying.length;
    const int64_t size = length.real[slot];
    if (!length.starts.empty()) return {.start = length.starts[slot], .size = size};
    return {.start = length.side == Side::kPre ? slot_.dims[varying.axis] - size : 0, .size = size};
  }

  int64_t count_;
  BasicView<Byte> slot_;  // The first.
  int64_t slot_stride_ = 0;
  Form form_;
  absl::InlinedVector<Varying, 2> varying_;
};

using MutableSlots = Slots<std::byte>;

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_PADDING_FRAME_H_
