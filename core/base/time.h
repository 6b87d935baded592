// Time, which is always the machine's monotonic clock's.
#ifndef LENGTHWISE_CORE_BASE_TIME_H_
#define LENGTHWISE_CORE_BASE_TIME_H_

#include <chrono>

namespace lengthwise {

using TimePoint = std::chrono::steady_clock::time_point;
using Duration = std::chrono::steady_clock::duration;

// For comparing only: adding to it overflows. A length of time with no limit is an empty optional.
inline constexpr TimePoint kNever = TimePoint::max();

inline double ToSeconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

inline Duration FromSeconds(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_BASE_TIME_H_
