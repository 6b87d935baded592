#include "core/scheduling/standing_queue.h"

#include <algorithm>
#include <cmath>

namespace lengthwise {

int StandingQueue::LevelOf(double seconds) {
  constexpr double kNextToNothing = 10e-6;
  if (seconds < kNextToNothing) return 0;
  return std::min(std::ilogb(seconds / kNextToNothing), kLevels - 2) + 1;
}

void StandingQueue::Note(double seconds, TimePoint now) {
  const int level = LevelOf(seconds);
  while (level_ < level) reached_at_[++level_] = now;
  level_ = level;
}

bool StandingQueue::Stands(Duration budget, TimePoint now) const {
  const int level = std::max(LevelOf(ToSeconds(budget) / 4), 1);
  return level <= level_ && now - reached_at_[level] >= budget / 4;
}

}  // namespace lengthwise
