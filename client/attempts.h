// Whether, where and when a call is tried again. It has no clock or thread of its own.
#ifndef LENGTHWISE_CLIENT_ATTEMPTS_H_
#define LENGTHWISE_CLIENT_ATTEMPTS_H_

#include <chrono>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"

namespace lengthwise::client {

// The tries of one call. They go round the servers, and wait only between rounds.
struct Attempts {
  using TimePoint = std::chrono::system_clock::time_point;  // gRPC takes no other clock's.

  // When to try again after `status`, on the next server; nothing if `status` is final. `jitter`,
  // from 0 to 1, spreads out callers that were refused together.
  std::optional<TimePoint> After(const absl::Status& status, TimePoint now, double jitter);

  int64_t servers = 1;
  int retries = 0;  // As in ClientOptions.
  TimePoint deadline = TimePoint::max();
  uint64_t turn = 0;  // Picks the connection for the coming try.
  int64_t failures = 0;
};

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_ATTEMPTS_H_
