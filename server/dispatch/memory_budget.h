// How much memory requests and replies may hold.
#ifndef LENGTHWISE_SERVER_DISPATCH_MEMORY_BUDGET_H_
#define LENGTHWISE_SERVER_DISPATCH_MEMORY_BUDGET_H_

#include <cstdint>

#include "absl/status/statusor.h"

#include "config/settings.h"
#include "core/grouping/batching.h"

namespace lengthwise {

// Three equal parts: messages on their way in (intake.h), requests that have not been answered, and
// replies that have not been sent (dispatcher.h). None can take another's, so a full one drains.
struct MemoryBudget {
  static constexpr int64_t kParts = 3;

  // `largest_request` is LargestRequestBytes of the models there at the start.
  static absl::StatusOr<MemoryBudget> Choose(const Settings& settings, int64_t largest_request,
                                             int64_t usable_memory);

  int64_t total() const { return kParts * part; }

  int64_t part = 0;
  int64_t max_message_bytes = 0;  // At most half of a part.
};

// A bound on the size of a legal request's message. Where the annotation sets none, a generous
// guess.
int64_t LargestRequestBytes(const Signature& signature, const BatchingSpec& batching);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_MEMORY_BUDGET_H_
