// Tells overload from a burst, as CoDel does: by whether the queue has drained lately.
#ifndef LENGTHWISE_CORE_SCHEDULING_STANDING_QUEUE_H_
#define LENGTHWISE_CORE_SCHEDULING_STANDING_QUEUE_H_

#include <array>

#include "core/base/time.h"

namespace lengthwise {

// Requests differ in how much queue they can bear, so this remembers, for each of a ladder of
// depths, since when the queue has been at least that deep.
class StandingQueue {
 public:
  // The queue holds `seconds` of work. Call it at least whenever a batch ends.
  void Note(double seconds, TimePoint now);

  // Whether, for the last quarter of `budget`, it has always held about a quarter of that much work
  // or more. By then a burst that fills three quarters of `budget` has drained to half of it.
  bool Stands(Duration budget, TimePoint now) const;

 private:
  static constexpr int kLevels = 32;

  // 0 for next to nothing, and one more each time that the work doubles.
  static int LevelOf(double seconds);

  int level_ = 0;
  std::array<TimePoint, kLevels> reached_at_ = {};  // Up to `level_`.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_SCHEDULING_STANDING_QUEUE_H_
