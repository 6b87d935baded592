// A clock that a test moves by hand, for code that never waits on it.
#ifndef LENGTHWISE_TESTS_CLOCK_H_
#define LENGTHWISE_TESTS_CLOCK_H_

#include <chrono>

#include "core/base/clock.h"

namespace lengthwise {

struct ManualClock : Clock {
  TimePoint Now() const override { return now; }

  TimePoint now = TimePoint(std::chrono::hours(1));
};

}  // namespace lengthwise

#endif  // LENGTHWISE_TESTS_CLOCK_H_
