#include "core/engine/core_shares.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lengthwise {

bool CoreShares::IsFirstIdle(int runner) const {
  return std::ranges::find(runners_, true, &Runner::idle) - runners_.begin() == runner;
}

int CoreShares::CoresFor(double share) const {
  // With fewer runners than cores, each must take enough to leave none unused.
  const auto unused = static_cast<int>(std::ranges::count(runners_, 0, &Runner::cores));
  return std::max((free_ + unused - 1) / unused, static_cast<int>(std::lround(share * free_)));
}

void CoreShares::Hold(int runner, int cores, TimePoint now) {
  free_ -= cores;
  runners_[runner] = {.cores = cores, .since = now};
}

void CoreShares::Release(int runner) { free_ += std::exchange(runners_[runner], {}).cores; }

TimePoint CoreShares::HeldSince() const {
  return std::ranges::min(runners_, {}, &Runner::since).since;
}

}  // namespace lengthwise
