#include "server/dispatch/memory_budget.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "core/base/status.h"
#include "core/rows/items.h"

namespace lengthwise {
namespace {

constexpr int64_t kMostMessageBytes = std::numeric_limits<int32_t>::max();

// A part holds two of the largest messages, so that one can come in while another is read.
constexpr int64_t kMessagesPerPart = 2;

// Below this, gRPC's own needs for its connections and calls would crowd out the messages.
constexpr int64_t kLeastAutomaticPart = int64_t{128} << 20;

// The rest is for weights and running batches.
constexpr int64_t kMemoryOverPart = 8;

bool HasMask(const Signature& signature, int label) {
  return std::ranges::any_of(signature.inputs, [&](const Leaf& leaf) {
    return leaf.spec.derive == Derive::kMask && leaf.Count(label) > 0;
  });
}

}  // namespace

absl::StatusOr<MemoryBudget> MemoryBudget::Choose(const Settings& settings, int64_t largest_request,
                                                  int64_t usable_memory) {
  const int64_t message = settings.max_message_bytes.value_or(largest_request);
  if (!settings.memory_budget) {
    const int64_t wanted =
        std::min(settings.runtime.max_queue_bytes, usable_memory / kMemoryOverPart);
    return MemoryBudget{.part = std::max({wanted, kLeastAutomaticPart, kMessagesPerPart * message}),
                        .max_message_bytes = message};
  }
  const int64_t part = *settings.memory_budget / kParts;
  if (settings.max_message_bytes && kMessagesPerPart * message > part) {
    return Invalid("memory_budget must be at least %d times max_message_bytes; raise it to %d",
                   kParts * kMessagesPerPart, kParts * kMessagesPerPart * message);
  }
  return MemoryBudget{.part = part,
                      .max_message_bytes = std::min(message, part / kMessagesPerPart)};
}

int64_t LargestRequestBytes(const Signature& signature, const BatchingSpec& batching) {
  constexpr double kLeast = 0x1p22;
  constexpr double kWhenOpen = 0x1p28;
  constexpr double kLongestVarint = 10;
  double bytes = 0x1p16;
  bool open = false;
  for (const Leaf& leaf : signature.inputs) {
    if (!leaf.sendable()) continue;
    const DType dtype = leaf.spec.dtype;
    double size = IsInteger(dtype) ? kLongestVarint : static_cast<double>(DTypeBytes(dtype));
    if (leaf.batched()) size *= static_cast<double>(batching.max_request_rows);
    for (const LeafAxis& axis : leaf.item_axes) {
      const std::optional<int64_t> most =
          axis.is_length()                  ? signature.lengths[axis.id].LongestAccepted()
          : axis.kind == Axis::Kind::kFixed ? std::optional(axis.size)
                                            : std::nullopt;
      open |= !most;
      size *= static_cast<double>(
          most.value_or(axis.is_length() ? *signature.lengths[axis.id].spec.max : 1));
      if (axis.is_length() && HasMask(signature, axis.id)) size *= kMostPaddedOverMax;
    }
    bytes += size;
  }
  return static_cast<int64_t>(
      std::clamp<double>(bytes, open ? kWhenOpen : kLeast, kMostMessageBytes));
}

}  // namespace lengthwise
