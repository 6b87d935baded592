#include "core/padding/frame.h"

#include <algorithm>
#include <numeric>

namespace lengthwise {

int64_t Frame::Length::Accumulate() {
  starts.assign(real.size() + 1, 0);
  std::partial_sum(real.begin(), real.end(), starts.begin() + 1);
  return starts.back();
}

Frame Frame::Plan(const Signature& signature, const ShapeGrid& grid,
                  std::span<const Row* const> rows) {
  Frame frame{.layout = signature.spec.layout,
              .slots = std::max(grid.RoundRows(std::ssize(rows)), grid.least_slots),
              .row_in_slot = std::vector<int64_t>(rows.size())};
  std::iota(frame.row_in_slot.begin(), frame.row_in_slot.end(), 0);
  if (frame.layout == Layout::kPackedSteps) {
    std::ranges::stable_sort(frame.row_in_slot, std::greater(),
                             [&](int64_t row) { return rows[row]->lengths[0]; });
  }
  for (size_t label = 0; label < signature.input_length_count; ++label) {
    Length& length = frame.lengths.emplace_back();
    length.side = signature.lengths[label].spec.side;
    length.real.reserve(frame.slots);
    for (const int64_t row : frame.row_in_slot) length.real.push_back(rows[row]->lengths[label]);
    length.real.resize(frame.slots, frame.packed() ? 0 : length.real.front());
    length.size = frame.packed() ? grid.RoundTotal(length.Accumulate())
                                 : grid.RoundLength(label, std::ranges::max(length.real));
  }
  return frame;
}

std::span<const LeafAxis> Frame::ModuleAxes(const Leaf& leaf) const {
  return packed() && leaf.Has(Axis::Kind::kLength) ? leaf.item_axes : leaf.axes;
}

std::vector<int64_t> Frame::BatchSizes() const {
  const std::vector<int64_t>& real = lengths.front().real;
  std::vector<int64_t> alive(real.front());
  int64_t rows = slots;
  for (int64_t step = 0; step < std::ssize(alive); ++step) {
    while (real[rows - 1] <= step) --rows;
    alive[step] = rows;
  }
  return alive;
}

void Frame::ForEachStep(
    absl::FunctionRef<void(int64_t slot, int64_t step, int64_t index)> visit) const {
  const std::vector<int64_t> alive = BatchSizes();
  int64_t index = 0;
  for (int64_t step = 0; step < std::ssize(alive); ++step) {
    for (int64_t slot = 0; slot < alive[step]; ++slot) visit(slot, step, index++);
  }
}

}  // namespace lengthwise
