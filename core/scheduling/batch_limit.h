// How large a batch may be, after one has run out of memory.
#ifndef LENGTHWISE_CORE_SCHEDULING_BATCH_LIMIT_H_
#define LENGTHWISE_CORE_SCHEDULING_BATCH_LIMIT_H_

#include <chrono>
#include <cstdint>
#include <optional>

#include "core/base/time.h"

namespace lengthwise {

// Memory may have been short only for a moment, as when another model was loading. So the limit
// has a floor, and doubles after each kRecoveryInterval in which no batch has run out.
class BatchLimit {
 public:
  static constexpr Duration kRecoveryInterval = std::chrono::seconds(5);

  explicit BatchLimit(int64_t max_elements) : max_elements_(max_elements) {}

  // A batch of this many elements ran out of memory, and no one row was to blame.
  void RanOut(double elements, TimePoint now);

  // In elements, from 1 to `max_elements`.
  int64_t At(TimePoint now) const;

 private:
  int64_t max_elements_;
  double lowered_to_ = 0;
  std::optional<TimePoint> lowered_at_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_SCHEDULING_BATCH_LIMIT_H_
