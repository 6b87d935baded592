#include "server/dispatch/unary_reactor.h"

#include <utility>

namespace lengthwise {

void UnaryReactor::Start(absl::Status refusal) {
  if (refusal.ok()) refusal = intake_.Enter(*this, caller_.peer);
  if (refusal.ok()) return;
  dispatcher_.CountRefusal(caller_, refusal);
  End(refusal);
}

void UnaryReactor::MessageRead(Codec* message, int64_t bytes) {
  if (message == nullptr) {
    intake_.Leave(*this, /*bytes=*/0);
    return End(absl::InvalidArgumentError("the call had no request"));
  }
  Dispatcher::Pending pending =
      dispatcher_.Infer(caller_, *message, [this](const absl::Status& status) { End(status); });
  // Only now does another part of the budget count the message.
  intake_.Leave(*this, bytes);
  {
    const MutexLock lock(mutex_);
    pending_ = std::move(pending);
    if (!cancelled_) return;
  }
  Cancel();
}

void UnaryReactor::Cancel() {
  if (intake_.Abandon(*this)) return End(absl::CancelledError("the caller went away"));
  Dispatcher::Pending pending;
  {
    const MutexLock lock(mutex_);
    cancelled_ = true;
    pending = pending_;
  }
  pending.Cancel();
}

}  // namespace lengthwise
