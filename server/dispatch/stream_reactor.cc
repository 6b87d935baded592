#include "server/dispatch/stream_reactor.h"

#include <utility>
#include <vector>

namespace lengthwise {

void StreamReactor::Start(const absl::Status& refusal) {
  if (!refusal.ok()) dispatcher_.CountRefusal(caller_, refusal);
  const MutexLock lock(mutex_);
  self_ = shared_from_this();
  outcome_ = refusal;
  Advance();
}

void StreamReactor::MessageRead(std::unique_ptr<Codec> message) {
  Codec* const codec = message.get();
  Owed* owed = nullptr;  // It stays in the deque until it has both its status and its Pending.
  {
    const MutexLock lock(mutex_);
    if (message == nullptr || !outcome_.ok()) {
      reads_ended_ = true;
      return Advance();
    }
    owed = &owed_.emplace_back(std::move(message));
  }
  const Dispatcher::Pending pending =
      dispatcher_.Infer(caller_, *codec,
                        [self = shared_from_this(), owed](const absl::Status& status) {
                          const MutexLock lock(self->mutex_);
                          owed->status = status;
                          self->Recount(*owed);
                          self->Advance();
                        },
                        {.admitted = [self = shared_from_this(), owed] {
                          const MutexLock lock(self->mutex_);
                          owed->admitted = true;
                          self->Recount(*owed);
                          self->Advance();
                        }});
  {
    const MutexLock lock(mutex_);
    owed->pending = pending;
    reading_ = false;
    Recount(*owed);
    Advance();
    if (outcome_.ok()) return;
  }
  pending.Cancel();
}

void StreamReactor::MessageWritten(bool ok) {
  {
    const MutexLock lock(mutex_);
    writing_ = false;
    DropOldest();
    if (ok) return Advance();
  }
  Cancel();
}

void StreamReactor::Cancel() {
  std::vector<Dispatcher::Pending> unanswered;
  {
    const MutexLock lock(mutex_);
    outcome_.Update(absl::CancelledError("the caller went away"));
    for (const Owed& owed : owed_) {
      if (owed.pending && !owed.status) unanswered.push_back(*owed.pending);
    }
    Advance();
  }
  for (const Dispatcher::Pending& pending : unanswered) pending.Cancel();
}

bool StreamReactor::EndIfIdle(const absl::Status& why) {
  const MutexLock lock(mutex_);
  if (!owed_.empty()) return false;
  outcome_.Update(why);
  Advance();
  return true;
}

void StreamReactor::Release() {
  std::shared_ptr<StreamReactor> last;
  const MutexLock lock(mutex_);
  last = std::move(self_);
}

void StreamReactor::Recount(Owed& owed) {
  const int64_t bytes = owed.pending ? owed.pending->bytes() : 0;
  owed_bytes_ += bytes - std::exchange(owed.bytes, bytes);
}

void StreamReactor::DropOldest() {
  owed_bytes_ -= owed_.front().bytes;
  owed_.pop_front();
}

// Starts whichever of a write, a read and the end is due.
void StreamReactor::Advance() {
  while (!writing_ && !owed_.empty()) {
    const Owed& oldest = owed_.front();
    if (!oldest.status || !oldest.pending) break;
    if (errors_end_it_) outcome_.Update(*oldest.status);
    writing_ = outcome_.ok();
    writing_ ? BeginWrite(*oldest.message, *oldest.status) : DropOldest();
  }
  if (reads_ended_ || !outcome_.ok()) {
    if (owed_.empty() && !std::exchange(ended_, true)) End(outcome_);
  } else if (!reading_ && (owed_.empty() || owed_.back().admitted) && owed_.size() < kMostOwed &&
             owed_bytes_ < kMostOwedBytes) {
    reading_ = true;
    BeginRead();
  }
}

}  // namespace lengthwise
