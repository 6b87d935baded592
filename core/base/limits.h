// The stated limits that a caller can run into, so that every door refuses and counts them alike.
#ifndef LENGTHWISE_CORE_BASE_LIMITS_H_
#define LENGTHWISE_CORE_BASE_LIMITS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"

namespace lengthwise {

inline constexpr size_t kMostItems = size_t{1} << 16;  // Texts or rows, in one request.

enum class Limit : uint8_t { kMessageBytes, kItems, kReplyBytes, kConnections, kStreams };

// In the order of the enum.
inline constexpr auto kLimitNames = std::to_array<std::string_view>(
    {"message_bytes", "items", "reply_bytes", "connections", "streams"});

// For the first three, InvalidArgument: a smaller request would pass. For the others, Unavailable.
// `message` goes to the log, so it holds none of a caller's text.
absl::Status PastLimit(Limit limit, std::string_view message);
std::optional<Limit> LimitOf(const absl::Status& status);

// Whether the request should be sent again in smaller parts.
inline bool IsTooLarge(const absl::Status& status) {
  return absl::IsInvalidArgument(status) && LimitOf(status).has_value();
}

absl::Status CheckItemCount(size_t items);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_BASE_LIMITS_H_
