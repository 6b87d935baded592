// Requests and rows, as the policy knows them.
#ifndef LENGTHWISE_CORE_SCHEDULING_DEMAND_H_
#define LENGTHWISE_CORE_SCHEDULING_DEMAND_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/base/span_id.h"
#include "core/base/time.h"
#include "core/rows/row.h"

namespace lengthwise {

// Names a request to one engine. Each is greater than the last, so a late use is harmless.
using RequestId = uint64_t;

// A smaller number is more urgent.
inline constexpr int kHighestPriority = 1;
inline constexpr int kDefaultPriority = 4;
inline constexpr int kLowestPriority = 7;

// What a request asks for. Its rows are scheduled one by one, and succeed or fail together.
struct Demand {
  std::span<const Row> rows;  // At least one. Borrowed until the request is answered.
  int64_t bytes = 0;          // The memory that it holds while it waits.
  TimePoint deadline = kNever;
  int priority = kDefaultPriority;
  std::optional<SpanId> span;  // If it is traced.
};

struct RowId {
  auto operator<=>(const RowId&) const = default;

  RequestId request = 0;
  size_t index = 0;
};

// A row that waits. It borrows nothing, so a copy outlives a request that is cancelled meanwhile.
struct WaitingRow {
  // In seconds, and doubled for each level of priority. Never 0, so that rows which have only just
  // arrived still rank by priority and by cost.
  double WeightedWait(TimePoint now) const {
    return (ToSeconds(now - arrived) + 1e-6) * (1 << (kLowestPriority - priority));
  }

  // From this time on it goes ahead of rows that are cheaper to run.
  TimePoint HalfwayToDeadline() const {
    return deadline == kNever ? kNever : arrived + (deadline - arrived) / 2;
  }

  RowId id;
  Lengths lengths;
  size_t key_hash = 0;
  TimePoint arrived;
  TimePoint deadline = kNever;
  int priority = kDefaultPriority;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_SCHEDULING_DEMAND_H_
