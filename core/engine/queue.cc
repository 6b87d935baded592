#include "core/engine/queue.h"

#include <algorithm>

namespace lengthwise {

Ticket Queue::Add(Job job, TimePoint now, const Pricing& pricing) {
  // Sweeps here too, or a stuck worker would let the marked rows pile up.
  if (std::ssize(entries_) > 2 * rows_) Compact();
  const Ticket ticket = ++last_ticket_;
  Call& call = *(calls_[ticket] = std::make_unique<Call>());
  call = {.job = std::move(job), .ticket = ticket, .arrived = now};
  const std::span<const Row> rows = call.job.rows;
  call.queued = std::ssize(rows);
  if (rows.size() > 1) call.kept.resize(rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    const double seconds = pricing.BestSecondsPerRow(rows[row].lengths);
    entries_.push_back({.call = &call, .ticket = ticket, .row = row, .seconds = seconds});
    waiting_.push_back({.lengths = rows[row].lengths,
                        .key = rows[row].key,
                        .arrived = now,
                        .deadline = call.job.deadline,
                        .urgency = call.job.urgency});
    seconds_ += seconds;
  }
  if (call.job.deadline != kNever) deadlines_.emplace(call.job.deadline, ticket);
  ++jobs_;
  rows_ += call.queued;
  bytes_ += call.job.bytes;
  return ticket;
}

std::span<const Waiting> Queue::Rows() {
  Compact();
  return waiting_;
}

Batch Queue::Take(std::span<const int64_t> indices) {
  Batch batch;
  for (const int64_t index : indices) {
    Entry& entry = entries_[index];
    batch.rows.push_back(&entry.call->job.rows[entry.row]);
    batch.calls.push_back(entry.call);
    batch.indices.push_back(entry.row);
    ++entry.call->running;
    Remove(entry);
  }
  return batch;
}

std::unique_ptr<Call> Queue::Settle(Call& call, int64_t rows, const absl::Status& status) {
  call.running -= rows;
  return status.ok() ? ReleaseIfIdle(call) : Fail(call, status);
}

std::unique_ptr<Call> Queue::Fail(Call& call, const absl::Status& why) {
  call.failure.Update(why);
  for (Entry& entry : std::ranges::equal_range(entries_, call.ticket, {}, &Entry::ticket)) {
    if (entry.call != nullptr) Remove(entry);
  }
  return ReleaseIfIdle(call);
}

Calls Queue::FailExpired(TimePoint now) {
  Calls expired;
  while (NextDeadline() <= now) {
    std::unique_ptr<Call> call =
        Fail(*Find(deadlines_.begin()->second),
             absl::DeadlineExceededError("the deadline passed while the request was queued"));
    if (call) expired.push_back(std::move(call));
  }
  return expired;
}

std::optional<Calls> Queue::FailLate(std::span<const int64_t> indices, TimePoint finish) {
  std::optional<Calls> late;
  for (const int64_t index : indices) {
    Call* const call = entries_[index].call;
    if (call == nullptr || call->job.deadline >= finish) continue;
    if (!late) late.emplace();
    std::unique_ptr<Call> failed = Fail(
        *call, absl::DeadlineExceededError("the deadline would pass before its batch could end"));
    if (failed) late->push_back(std::move(failed));
  }
  return late;
}

Calls Queue::FailAll(const absl::Status& why) {
  Calls failed;
  for (const Entry& entry : entries_) {
    if (entry.call == nullptr) continue;
    if (std::unique_ptr<Call> call = Fail(*entry.call, why)) failed.push_back(std::move(call));
  }
  return failed;
}

Call* Queue::Find(Ticket ticket) {
  const auto found = calls_.find(ticket);
  return found == calls_.end() ? nullptr : found->second.get();
}

void Queue::Remove(Entry& entry) {
  Call& call = *std::exchange(entry.call, nullptr);
  // An empty queue forgets the rounding errors of its sum.
  seconds_ = --rows_ == 0 ? 0 : seconds_ - entry.seconds;
  if (--call.queued > 0) return;
  --jobs_;
  bytes_ -= call.job.bytes;
  deadlines_.erase({call.job.deadline, call.ticket});
}

void Queue::Compact() {
  if (std::ssize(entries_) == rows_) return;
  size_t kept = 0;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (entries_[i].call == nullptr) continue;
    if (kept != i) {
      entries_[kept] = entries_[i];
      waiting_[kept] = std::move(waiting_[i]);
    }
    ++kept;
  }
  entries_.resize(kept);
  waiting_.resize(kept);
}

std::unique_ptr<Call> Queue::ReleaseIfIdle(Call& call) {
  if (call.queued > 0 || call.running > 0) return nullptr;
  return std::move(calls_.extract(call.ticket).mapped());
}

}  // namespace lengthwise
