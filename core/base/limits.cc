#include "core/base/limits.h"

#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"

namespace lengthwise {
namespace {

constexpr std::string_view kLimitPayload = "lengthwise/limit";

}  // namespace

absl::Status PastLimit(Limit limit, std::string_view message) {
  absl::Status status = limit < Limit::kConnections ? absl::InvalidArgumentError(message)
                                                    : absl::UnavailableError(message);
  status.SetPayload(kLimitPayload, absl::Cord(std::string(1, static_cast<char>(limit))));
  return status;
}

std::optional<Limit> LimitOf(const absl::Status& status) {
  const std::optional<absl::Cord> payload = status.GetPayload(kLimitPayload);
  return payload ? std::optional(static_cast<Limit>((*payload)[0])) : std::nullopt;
}

absl::Status CheckItemCount(size_t items) {
  if (items <= kMostItems) return absl::OkStatus();
  return PastLimit(Limit::kItems,
                   absl::StrFormat("a request may hold at most %d items, got %d; send it in parts",
                                   kMostItems, items));
}

}  // namespace lengthwise
