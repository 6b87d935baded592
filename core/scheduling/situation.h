// What one decision is made from, and what it comes to.
#ifndef LENGTHWISE_CORE_SCHEDULING_SITUATION_H_
#define LENGTHWISE_CORE_SCHEDULING_SITUATION_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/grouping/batching.h"
#include "core/grouping/pricing.h"
#include "core/scheduling/demand.h"
#include "core/scheduling/device_schedule.h"

namespace lengthwise {

// How one model's rows may be batched. They never change once it has loaded.
struct BatchingRules {
  std::vector<std::string> labels;  // Of the rows' lengths.
  BatchingSpec batching;
  Mixing mixing = Mixing::kPadded;
  int cpu_workers = 0;  // How many batches can run at once on a CPU, or 0 on a GPU.
};

// A copy of all that a decision needs, so that the backlog may change while it is being made.
struct Situation {
  // The predicted time of a batch, with the whole device.
  double Seconds(const Tally& tally) const { return pricing.costs->Seconds(pricing.WorkOf(tally)); }

  const BatchingRules* rules = nullptr;
  TimePoint now;
  Pricing pricing;
  Duration max_wait = {};

  std::vector<WaitingRow> front;  // The first rows in line, in order. At least one.
  int64_t waiting_rows = 0;       // These two count the rows behind them too.
  double waiting_cells = 0;

  TimePoint device_free_at;
  bool device_idle = true;
  Cores cores;
  bool contended = false;  // Whether other models want the device.

  // Under overload: the most urgent priority of which requests are being refused.
  std::optional<int> shed_priority;
};

// Some of a situation's rows.
using Candidates = std::vector<const WaitingRow*>;

// To run `rows`, to refuse `late` and decide again, or to wait.
struct Plan {
  std::vector<RowId> rows;  // Ascending.
  int cores = 1;
  std::vector<RequestId> late;
  TimePoint ask_again_at = kNever;  // Set only to wait, which an arrival cuts short.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_SCHEDULING_SITUATION_H_
