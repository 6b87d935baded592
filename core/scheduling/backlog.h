// The rows that wait for a batch, with a line for each priority.
#ifndef LENGTHWISE_CORE_SCHEDULING_BACKLOG_H_
#define LENGTHWISE_CORE_SCHEDULING_BACKLOG_H_

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"

#include "core/scheduling/line.h"

namespace lengthwise {

// A method's time goes by the rows that it adds, copies or removes, not by how many others wait.
class Backlog {
 public:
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

  // The last in the line of the lowest priority. Requires one.
  RequestId Last() const;

  // The request with the earliest deadline, if that has come.
  std::optional<RequestId> Expired(TimePoint now) const;
  TimePoint NextDeadline() const { return deadlines_.empty() ? kNever : deadlines_.begin()->first; }

  bool empty() const { return entries_.empty(); }

  // Of the requests with `priority` or a more urgent one.
  Totals UpTo(int priority) const;
  Totals All() const { return UpTo(kLowestPriority); }

  const Line& LineOf(const Demand& demand) const {
    return lines_[demand.priority - kHighestPriority];
  }

 private:
  struct Entry {
    Demand demand;
    absl::InlinedVector<Line::Place, 1> places;  // By row,
    absl::InlinedVector<bool, 8> waits;          // and good only while this holds.
    int64_t waiting = 0;
  };

  void Remove(Entry& entry, size_t row);
  void Forget(RequestId request, const Demand& demand);

  std::array<Line, kLowestPriority> lines_;
  absl::flat_hash_map<RequestId, Entry> entries_;
  std::set<std::pair<TimePoint, RequestId>> deadlines_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_SCHEDULING_BACKLOG_H_
