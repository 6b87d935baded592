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

// Tells apart those who share a model. Usually it stands for a connection.
using CallerId = uint64_t;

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
  CallerId caller = 0;

  // A large request comes as several demands, its slices. The first is admitted for them all, and
  // says how many rows will follow. Each of the others names the first.
  int64_t later_rows = 0;
  std::optional<RequestId> continues;
};

struct RowId {
  auto operator<=>(const RowId&) const = default;

  RequestId request = 0;
  size_t index = 0;
};

// A row that waits. It borrows nothing, so a copy outlives a request that is cancelled meanwhile.
struct WaitingRow {
  // In seconds, doubled for each level of priority, and divided by `crowd`. Never 0, so that rows
  // which have only just arrived still rank by those two and by cost.
  double WeightedWait(TimePoint now) const {
    return (ToSeconds(now - arrived) + 1e-6) * (1 << (kLowestPriority - priority)) / crowd;
  }

  // From this time on it goes ahead of rows that are cheaper to run.
  TimePoint HalfwayToDeadline() const {
    return deadline == kNever ? kNever : arrived + (deadline - arrived) / 2;
  }

  // As Row::SharedWith.
  int64_t SharedWith(const WaitingRow& before) const {
    return before.id.request == id.request && before.id.index + 1 == id.index ? shared : 0;
  }

  RowId id;
  Lengths lengths;
  int64_t shared = 0;  // With the row before it in its demand.
  size_t key_hash = 0;
  TimePoint arrived;
  TimePoint deadline = kNever;
  int priority = kDefaultPriority;

  // How many rows, of average cost, divide its caller's share of the device. 1 if it is alone.
  double crowd = 1;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_SCHEDULING_DEMAND_H_
