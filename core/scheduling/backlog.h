// The rows that wait for a batch, with a queue for each priority.
#ifndef LENGTHWISE_CORE_SCHEDULING_BACKLOG_H_
#define LENGTHWISE_CORE_SCHEDULING_BACKLOG_H_

#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"

#include "core/grouping/pricing.h"
#include "core/scheduling/demand.h"

namespace lengthwise {

// No method takes longer than the rows that it adds, copies or removes, however many others wait.
class Backlog {
 public:
  struct Totals {
    Totals& operator+=(const Totals& other);

    int64_t requests = 0;
    int64_t rows = 0;
    int64_t bytes = 0;
    double cells = 0;
    double cost = 0;  // Seconds with each row at its best time, before CostModel::slowdown.
  };

  // What a row counts for in Totals.
  static double CellsOf(const Lengths& lengths);

  // `costs` has one entry for each row, in the unit of Totals.
  void Add(RequestId request, const Demand& demand, std::span<const double> costs, TimePoint now);

  // The first `most` rows in line: by weighted wait, except that a row which is halfway to its
  // deadline goes before all of a lower priority.
  std::vector<WaitingRow> Front(size_t most, TimePoint now) const;

  // Null if the row's request has left.
  const Row* Find(RowId row) const;

  // Requires that the row waits.
  void Take(RowId row);

  // Drops the rows of a request that still wait, and returns how many there were.
  int64_t Drop(RequestId request);

  // The newest request of the lowest priority. Requires one.
  RequestId Last() const;

  // The request with the earliest deadline, if that has come.
  std::optional<RequestId> Expired(TimePoint now) const;
  TimePoint NextDeadline() const { return deadlines_.empty() ? kNever : deadlines_.begin()->first; }

  bool empty() const { return entries_.empty(); }

  // Of the requests with `priority` or a more urgent one.
  Totals UpTo(int priority) const;
  Totals All() const { return UpTo(kLowestPriority); }

 private:
  struct Node {
    WaitingRow row;
    double cost = 0;
  };

  struct Queue {
    std::list<Node> nodes;  // In order of arrival.
    Totals totals;
  };

  struct Entry {
    Demand demand;
    absl::InlinedVector<std::optional<std::list<Node>::iterator>, 1> nodes;  // By row.
    int64_t waiting = 0;
  };

  Queue& QueueOf(const Demand& demand) { return queues_[demand.priority - kHighestPriority]; }
  void Remove(Entry& entry, size_t row);
  void Forget(RequestId request, const Demand& demand);

  std::array<Queue, kLowestPriority> queues_;
  absl::flat_hash_map<RequestId, Entry> entries_;
  std::set<std::pair<TimePoint, RequestId>> deadlines_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_SCHEDULING_BACKLOG_H_
