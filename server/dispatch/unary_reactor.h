// A call of one request and one reply, for a transport to derive from.
#ifndef LENGTHWISE_SERVER_DISPATCH_UNARY_REACTOR_H_
#define LENGTHWISE_SERVER_DISPATCH_UNARY_REACTOR_H_

#include <chrono>
#include <cstdint>

#include "absl/status/status.h"

#include "core/base/mutex.h"
#include "server/dispatch/dispatcher.h"
#include "server/dispatch/intake.h"

namespace lengthwise {

// The transport calls Start, and only once that has returned, the other two, which may overlap. It
// may destroy the reactor once End has been called and those have returned, and should not until
// the reply has gone out.
class UnaryReactor : private Intake::Reader {
 public:
  UnaryReactor(Dispatcher& dispatcher, Intake& intake, const Caller& caller)
      : dispatcher_(dispatcher), intake_(intake), caller_(caller) {}

  // If `refusal` is an error, the call ends with it at once.
  void Start(absl::Status refusal);

  // The outcome of BeginRead: a message of `bytes`, which must last until End, or null.
  void MessageRead(Codec* message, int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);

  void Cancel() ABSL_LOCKS_EXCLUDED(mutex_);

 protected:
  ~UnaryReactor() = default;

 private:
  // Called exactly once, on any thread. If `status` is OK, the message has encoded its reply.
  virtual void End(const absl::Status& status) = 0;

  void Refuse(const absl::Status& why);
  absl::Status WhyGone() const;

  const TimePoint arrived_ = std::chrono::steady_clock::now();
  Dispatcher& dispatcher_;
  Intake& intake_;
  const Caller caller_;

  Mutex mutex_;
  Dispatcher::Pending pending_ ABSL_GUARDED_BY(mutex_);
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_UNARY_REACTOR_H_
