// Keeping a batch short while other models want its device. Pure.
#ifndef LENGTHWISE_CORE_ENGINE_SHORT_TURN_H_
#define LENGTHWISE_CORE_ENGINE_SHORT_TURN_H_

#include <span>

#include "core/grouping/scheduler.h"

namespace lengthwise {

// A running batch cannot be interrupted, and a model whose callers wait for each answer has no
// queue with which to win the time back. So this cuts `plan` to the rows that have waited longest:
// as few as fill 10 ms, unless it takes more to come within a tenth of the whole batch's speed.
void ShortenTurn(Plan& plan, std::span<const Waiting> queue, const Pricing& pricing, TimePoint now);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_SHORT_TURN_H_
