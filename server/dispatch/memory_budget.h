// How much memory requests and replies may hold.
#ifndef LENGTHWISE_SERVER_DISPATCH_MEMORY_BUDGET_H_
#define LENGTHWISE_SERVER_DISPATCH_MEMORY_BUDGET_H_

#include <algorithm>
#include <cstdint>

#include "absl/status/statusor.h"

#include "config/settings.h"
#include "core/grouping/batching.h"

namespace lengthwise {

// So many texts of 8 KiB fit one message, unless max_message_bytes has been lowered.
inline constexpr int64_t kTextsInAMessage = 2048;

// Three equal parts: messages on their way in (intake.h), requests that have not been answered, and
// replies that have not been sent (dispatcher.h). None can take another's, so a full one drains.
struct MemoryBudget {
  static constexpr int64_t kParts = 3;

  // `largest_request` is LargestRequestBytes of the models there at the start.
  static absl::StatusOr<MemoryBudget> Choose(const Settings& settings, int64_t largest_request,
                                             int64_t usable_memory);

  int64_t total() const { return kParts * part; }

  // The most that a reply which cannot stream may take, or a message once it is parsed.
  int64_t most_whole_bytes() const { return std::min<int64_t>(part / 2, INT32_MAX); }

  // What a request of many slices holds at once, for those under way and a reply that streams.
  int64_t window_bytes() const { return std::min(part / 4, int64_t{64} << 20); }

  // Each of these takes about 45 KiB and 17 KiB of the first part, even while it is idle.
  int64_t most_grpc_connections() const { return std::max<int64_t>(part >> 17, 256); }
  int64_t most_grpc_streams() const { return std::max<int64_t>(part >> 16, 512); }

  int64_t part = 0;
  int64_t max_message_bytes = 0;  // At most half of a part.
};

// A bound on the size of a legal request's message. Where the annotation sets none, a generous
// guess.
int64_t LargestRequestBytes(const Signature& signature, const BatchingSpec& batching);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_MEMORY_BUDGET_H_
