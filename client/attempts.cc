#include "client/attempts.h"

#include <algorithm>
#include <cmath>

namespace lengthwise::client {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr Seconds kFirstWait(0.1);
constexpr Seconds kLongestWait(2);

}  // namespace

std::optional<Attempts::TimePoint> Attempts::After(const absl::Status& status, TimePoint now,
                                                   double jitter) {
  if (retries == 0 || !absl::IsUnavailable(status)) return std::nullopt;
  ++turn;
  const int64_t rounds = ++failures / servers;
  if (rounds > retries) return std::nullopt;
  if (failures % servers == 0) {
    const Seconds longest = std::min(kFirstWait * std::exp2(rounds - 1), kLongestWait);
    now += std::chrono::round<TimePoint::duration>(longest * (1 + jitter) / 2);
  }
  // The server's own reason says more than a missed deadline would.
  return now < deadline ? std::optional(now) : std::nullopt;
}

}  // namespace lengthwise::client
