#include "server/dispatch/unary_reactor.h"

#include <utility>

#include "core/engine/open_request.h"

namespace lengthwise {

void UnaryReactor::Start(absl::Status refusal) {
  if (refusal.ok()) refusal = intake_.Enter(*this, caller_.peer);
  if (!refusal.ok()) Refuse(refusal);
}

void UnaryReactor::Refuse(const absl::Status& why) {
  dispatcher_.CountRefusal(caller_, why);
  End(why);
}

absl::Status UnaryReactor::WhyGone() const {
  return WhyCancelled(arrived_, caller_.deadline, std::chrono::steady_clock::now());
}

void UnaryReactor::MessageRead(Codec* message, int64_t bytes) {
  if (message == nullptr) {
    intake_.Leave(*this, /*bytes=*/0);
    const absl::Status gone = WhyGone();
    return Refuse(absl::IsCancelled(gone) ? absl::InvalidArgumentError("the call had no request")
                                          : gone);
  }
  // It keeps its place until it has been parsed, so that no more are read than can be.
  Dispatcher::Pending pending =
      dispatcher_.Infer(caller_, *message, [this](const absl::Status& status) { End(status); },
                        {.opened = [this, bytes] { intake_.Leave(*this, bytes); }});
  {
    const MutexLock lock(mutex_);
    pending_ = std::move(pending);
    if (!cancelled_) return;
  }
  Cancel();
}

void UnaryReactor::Cancel() {
  if (intake_.Abandon(*this)) return Refuse(WhyGone());
  Dispatcher::Pending pending;
  {
    const MutexLock lock(mutex_);
    cancelled_ = true;
    pending = pending_;
  }
  pending.Cancel();
}

}  // namespace lengthwise
