#include "core/engine/short_turn.h"

#include <algorithm>
#include <functional>

namespace lengthwise {
namespace {

constexpr double kTurnSeconds = 0.01;
constexpr double kMostSlowdown = 1.1;

}  // namespace

void ShortenTurn(Plan& plan, std::span<const Waiting> queue, const Pricing& pricing,
                 TimePoint now) {
  std::vector<int64_t>& rows = plan.run_now;
  const auto seconds = [&](const Tally& tally) {
    return pricing.costs->Seconds(pricing.WorkOf(tally));
  };
  Tally whole;
  for (const int64_t row : rows) whole.Add(queue[row].lengths);
  if (rows.size() < 2 || seconds(whole) <= kTurnSeconds) return;
  const double most_per_cell = kMostSlowdown * seconds(whole) / whole.real.cells;

  std::ranges::stable_sort(rows, std::greater(), [&](int64_t row) {
    return queue[row].urgency * ToSeconds(now - queue[row].arrived);
  });
  Tally part;
  for (const int64_t row : rows) {
    part.Add(queue[row].lengths);
    if (seconds(part) >= kTurnSeconds && seconds(part) <= most_per_cell * part.real.cells) break;
  }
  rows.resize(part.rows);
  std::ranges::sort(rows);
}

}  // namespace lengthwise
