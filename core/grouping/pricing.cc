#include "core/grouping/pricing.h"

#include <algorithm>
#include <cmath>

namespace lengthwise {

void Tally::Add(std::span<const int64_t> lengths, int64_t shared) {
  if (rows++ == 0) longest.assign(lengths.begin(), lengths.end());
  for (size_t label = 0; label < lengths.size(); ++label) {
    longest[label] = std::max(longest[label], lengths[label]);
  }
  real += Work::OfRow(lengths);
  const auto saved = static_cast<double>(shared);
  real += {.steps = -saved, .cells = -saved, .shared = saved};
}

Work Pricing::WorkOf(const Tally& tally) const {
  if (packed) {
    Work work = tally.real;
    const auto total = static_cast<int64_t>(work.steps);
    const auto spare = static_cast<double>(grid.RoundTotal(total) - total);
    work.steps += spare;
    work.cells += spare;
    return work;
  }
  return Work::OfRow(grid.RoundLengths(tally.longest)) *
         static_cast<double>(grid.RoundRows(tally.rows));
}

double Pricing::BestSecondsPerRow(std::span<const int64_t> lengths) const {
  const Work row = packed ? Work::OfRow(lengths) : Work::OfRow(grid.RoundLengths(lengths));
  const auto most = static_cast<double>(std::min(max_elements, max_computed));
  const double room = std::floor(most / std::max(Elements(row), 1.0));
  auto rows = static_cast<int64_t>(std::clamp(room, 1.0, static_cast<double>(max_rows)));
  if (const auto step = std::ranges::upper_bound(grid.row_steps, rows);
      !packed && step != grid.row_steps.begin()) {
    rows = *(step - 1);
  }
  return costs->Seconds(row * static_cast<double>(rows)) / static_cast<double>(rows);
}

}  // namespace lengthwise
