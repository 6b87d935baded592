// What ends a server: SIGTERM, SIGINT, or a failure that any thread reports.
#ifndef LENGTHWISE_SERVER_STOP_SIGNAL_H_
#define LENGTHWISE_SERVER_STOP_SIGNAL_H_

#include <pthread.h>

#include <csignal>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

#include "core/base/mutex.h"
#include "core/base/time.h"

namespace lengthwise {

class StopSignal {
 public:
  // Call before any other thread starts, so that all of them leave the signals to Wait.
  // `log` must be safe in a signal handler.
  explicit StopSignal(void (*log)(std::string_view message));

  // Thread-safe. The first failure is kept.
  void Fail(const absl::Status& why);
  absl::Status failure() const;

  // On the thread that made this. Calls `on_hangup` for each SIGHUP meanwhile. Afterwards, one more
  // SIGINT ends the process at once.
  void Wait(absl::FunctionRef<void()> on_hangup);

  // The last resort: ends the process with status 1 if it is still running after `time`.
  static void ExitAfter(Duration time);

 private:
  const pthread_t waiter_ = pthread_self();
  sigset_t signals_ = {};
  mutable Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_STOP_SIGNAL_H_
