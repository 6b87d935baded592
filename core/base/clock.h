// Reading the time and waiting for it, so that tests can own both.
#ifndef LENGTHWISE_CORE_BASE_CLOCK_H_
#define LENGTHWISE_CORE_BASE_CLOCK_H_

#include "core/base/mutex.h"
#include "core/base/time.h"

namespace lengthwise {

// The machine's monotonic clock, unless a test overrides it.
class Clock {
 public:
  static Clock& Real() {
    static Clock clock;
    return clock;
  }

  virtual ~Clock() = default;

  virtual TimePoint Now() const { return std::chrono::steady_clock::now(); }

  // Returns once `time` has come or `condition` is notified, and possibly earlier.
  virtual void WaitUntil(Condition& condition, Mutex& mutex, TimePoint time)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    condition.WaitUntil(mutex, time);
  }
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_BASE_CLOCK_H_
