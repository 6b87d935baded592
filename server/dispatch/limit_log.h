// Counts how often each limit is reached, and says so in the log now and then.
#ifndef LENGTHWISE_SERVER_DISPATCH_LIMIT_LOG_H_
#define LENGTHWISE_SERVER_DISPATCH_LIMIT_LOG_H_

#include <array>
#include <atomic>
#include <cstdint>

#include "absl/status/status.h"

#include "core/base/limits.h"
#include "core/base/time.h"

namespace lengthwise {

// Thread-safe.
class LimitLog {
 public:
  // Does nothing unless `why` has a limit.
  void Note(const absl::Status& why);

  int64_t count(Limit limit) const { return counts_[static_cast<size_t>(limit)]; }

 private:
  std::array<std::atomic<int64_t>, kLimitNames.size()> counts_ = {};
  std::array<std::atomic<TimePoint>, kLimitNames.size()> quiet_until_ = {};
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_LIMIT_LOG_H_
