#include "core/scheduling/batch_limit.h"

#include <algorithm>
#include <cmath>

namespace lengthwise {
namespace {

constexpr double kBackOff = 0.75;

// The floor is a part of `max_elements`, unless that is so large that it must mean "no limit".
constexpr int64_t kFloorDivisor = 64;
constexpr int64_t kHighestFloor = 4096;

}  // namespace

void BatchLimit::RanOut(double elements, TimePoint now) {
  const int64_t floor = std::clamp<int64_t>(max_elements_ / kFloorDivisor, 1, kHighestFloor);
  lowered_to_ = std::clamp(kBackOff * elements, static_cast<double>(floor),
                           static_cast<double>(std::max(At(now), floor)));
  lowered_at_ = now;
}

int64_t BatchLimit::At(TimePoint now) const {
  if (!lowered_at_) return max_elements_;
  const auto doublings = static_cast<double>((now - *lowered_at_) / kRecoveryInterval);
  const double limit = lowered_to_ * std::exp2(doublings);
  return limit < static_cast<double>(max_elements_) ? static_cast<int64_t>(limit) : max_elements_;
}

}  // namespace lengthwise
