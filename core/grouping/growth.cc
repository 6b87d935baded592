#include "core/grouping/growth.h"

#include <algorithm>

namespace lengthwise {
namespace {

// No caller feels a batch this short, and its cost is mostly the server's own, which is not timed.
constexpr double kUnfeltSeconds = 1e-3;

}  // namespace

size_t RowsThatPay(std::span<const int64_t> rows, std::span<const Waiting> queue,
                   const Pricing& pricing, int workers) {
  const auto seconds = [&](const Tally& tally) {
    return pricing.costs->Seconds(pricing.WorkOf(tally));
  };
  const auto waiting = static_cast<double>(queue.size());
  // The workers share what is saved, but a batch's callers bear all of its delay.
  const double sharers = std::min<double>(workers, waiting);
  Tally batch;
  double batch_seconds = 0;
  double gain = 0;
  double best_gain = 0;
  size_t best = 1;
  for (size_t joined = 0; joined < rows.size(); ++joined) {
    Tally alone;
    alone.Add(queue[rows[joined]].lengths);
    batch.Add(queue[rows[joined]].lengths);
    const double added = seconds(batch) - batch_seconds;
    batch_seconds += added;
    const auto inside = static_cast<double>(joined);
    gain += (waiting - inside) * (seconds(alone) - added) / sharers - inside * added;
    // Padding makes the steps uneven, so a row that loses may be followed by ones that win.
    if (gain >= best_gain || batch_seconds <= kUnfeltSeconds) {
      best_gain = gain;
      best = joined + 1;
    }
  }
  return best;
}

}  // namespace lengthwise
