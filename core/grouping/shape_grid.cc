#include "core/grouping/shape_grid.h"

#include <algorithm>
#include <bit>

namespace lengthwise {
namespace {

// Tensor cores work on multiples of 8.
constexpr int64_t kLeastLengthStep = 8;

int64_t RoundUp(int64_t value, int64_t multiple) {
  return multiple == 1 ? value : (value + multiple - 1) / multiple * multiple;
}

int64_t NextStep(const std::vector<int64_t>& steps, int64_t value) {
  const auto step = std::ranges::lower_bound(steps, value);
  return step == steps.end() ? value : *step;
}

}  // namespace

std::vector<int64_t> Ladder(int64_t most, int64_t per_doubling, int64_t least_step) {
  std::vector<int64_t> rungs;
  for (int64_t rung = least_step; rung < most;) {
    rungs.push_back(rung);
    const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rung)));
    rung += std::max(least_step, octave / per_doubling);
  }
  rungs.push_back(most);
  return rungs;
}

ShapeGrid ShapeGrid::Exact(const Signature& signature) {
  ShapeGrid grid;
  for (const Length& length : signature.input_lengths()) {
    LengthSteps& steps = grid.lengths.emplace_back();
    steps.multiple = length.spec.pad_multiple.value_or(length.spec.multiple_of);
    if (length.spec.pad_to) steps.steps = {*length.spec.pad_to};
  }
  return grid;
}

ShapeGrid ShapeGrid::Coarse(const Signature& signature, int64_t max_rows) {
  ShapeGrid grid = Exact(signature);
  grid.row_steps = Ladder(max_rows, /*per_doubling=*/2);
  // Shapes multiply across lengths, so several lengths get fewer steps each.
  const int64_t per_doubling = grid.lengths.size() == 1 ? 4 : 2;
  for (size_t label = 0; label < grid.lengths.size(); ++label) {
    const LengthSpec& spec = signature.lengths[label].spec;
    auto& [steps, multiple] = grid.lengths[label];
    if (spec.pad_to) continue;
    for (const int64_t rung : Ladder(*spec.max, per_doubling, kLeastLengthStep)) {
      const int64_t step = RoundUp(rung, multiple);
      if (step >= spec.min && (steps.empty() || step > steps.back())) steps.push_back(step);
    }
  }
  return grid;
}

ShapeGrid ShapeGrid::CoarsePacked(const Signature& signature, int64_t max_rows, int64_t max_total) {
  // Spare rows cost little, so a few counts of them are enough.
  constexpr int64_t kRowGrowth = 8;
  constexpr int64_t kLeastTotalStep = 64;
  ShapeGrid grid = Exact(signature);
  for (int64_t rows = kRowGrowth; rows < max_rows; rows *= kRowGrowth)
    grid.row_steps.push_back(rows);
  grid.row_steps.push_back(max_rows);
  std::vector<int64_t>& steps = grid.total_steps;
  for (const int64_t rung : Ladder(max_total, /*per_doubling=*/8, kLeastTotalStep)) {
    const int64_t step = signature.lengths.front().RoundDown(rung);
    if (step > (steps.empty() ? 0 : steps.back())) steps.push_back(step);
  }
  return grid;
}

int64_t ShapeGrid::RoundTotal(int64_t total) const { return NextStep(total_steps, total); }

int64_t ShapeGrid::RoundRows(int64_t rows) const { return NextStep(row_steps, rows); }

int64_t ShapeGrid::RoundLength(size_t label, int64_t length) const {
  return RoundUp(NextStep(lengths[label].steps, length), lengths[label].multiple);
}

Lengths ShapeGrid::RoundLengths(std::span<const int64_t> lengths) const {
  Lengths rounded(lengths.size());
  for (size_t label = 0; label < lengths.size(); ++label)
    rounded[label] = RoundLength(label, lengths[label]);
  return rounded;
}

}  // namespace lengthwise
