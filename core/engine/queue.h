// The books of an engine: which calls it owes an answer, and which of their rows wait.
#ifndef LENGTHWISE_CORE_ENGINE_QUEUE_H_
#define LENGTHWISE_CORE_ENGINE_QUEUE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

#include "core/engine/call.h"
#include "core/grouping/pricing.h"
#include "core/grouping/scheduler.h"

namespace lengthwise {

// It never answers a call: it hands one back when no row of it is left waiting or running, for the
// engine to answer outside its lock. Not thread-safe.
class Queue {
 public:
  Ticket Add(Job job, TimePoint now, const Pricing& pricing);

  // The waiting rows, in order of arrival. Valid until the queue changes.
  std::span<const Waiting> Rows();

  // Moves rows from waiting to running. `indices` are ascending, into the last result of Rows.
  Batch Take(std::span<const int64_t> indices);

  // Notes that `rows` of the call's running rows are over, with `status`.
  std::unique_ptr<Call> Settle(Call& call, int64_t rows, const absl::Status& status);

  // Fails a call and drops its waiting rows. Its running rows still have to Settle.
  std::unique_ptr<Call> Fail(Call& call, const absl::Status& why);
  Calls FailExpired(TimePoint now);
  // Those of the rows `indices`, as for Take, whose deadlines come before `finish`. Nothing if
  // there are none, in which case the queue has not changed.
  std::optional<Calls> FailLate(std::span<const int64_t> indices, TimePoint finish);
  Calls FailAll(const absl::Status& why);

  Call* Find(Ticket ticket);  // Null once it has been handed back.
  TimePoint NextDeadline() const { return deadlines_.empty() ? kNever : deadlines_.begin()->first; }

  // Of what waits.
  int64_t jobs() const { return jobs_; }
  int64_t rows() const { return rows_; }
  int64_t bytes() const { return bytes_; }
  double seconds() const { return seconds_; }  // With each row at its best time.

 private:
  struct Entry {
    Call* call = nullptr;  // Null once the row has left.
    Ticket ticket = 0;
    size_t row = 0;
    double seconds = 0;
  };

  void Remove(Entry& entry);
  void Compact();
  std::unique_ptr<Call> ReleaseIfIdle(Call& call);

  absl::flat_hash_map<Ticket, std::unique_ptr<Call>> calls_;
  std::set<std::pair<TimePoint, Ticket>> deadlines_;  // Of calls that have rows waiting.

  // In step with each other. Rows that leave are marked, and swept out together later, so that a
  // wave of cancellations does not take quadratic time.
  std::vector<Entry> entries_;
  std::vector<Waiting> waiting_;

  Ticket last_ticket_ = 0;
  int64_t jobs_ = 0;
  int64_t rows_ = 0;
  int64_t bytes_ = 0;
  double seconds_ = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_QUEUE_H_
