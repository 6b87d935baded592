#include "server/dispatch/limit_log.h"

#include <chrono>

#include "spdlog/spdlog.h"

namespace lengthwise {

void LimitLog::Note(const absl::Status& why) {
  constexpr Duration kLogInterval = std::chrono::seconds(10);
  const std::optional<Limit> limit = LimitOf(why);
  if (!limit) return;
  const auto index = static_cast<size_t>(*limit);
  const int64_t count = ++counts_[index];
  const TimePoint now = std::chrono::steady_clock::now();
  TimePoint quiet_until = quiet_until_[index];
  if (now >= quiet_until &&
      quiet_until_[index].compare_exchange_strong(quiet_until, now + kLogInterval))
    spdlog::warn("at the limit on {} ({} so far): {}", kLimitNames[index], count, why.message());
}

}  // namespace lengthwise
