// The load generator: sends requests on a plan and records what becomes of them.
#ifndef LENGTHWISE_CLIENT_LOAD_H_
#define LENGTHWISE_CLIENT_LOAD_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"

#include "client/random.h"
#include "lengthwise/client.h"

namespace lengthwise::client {

// Bounds the client's memory when a server stalls. An open loop sends late rather than exceed it.
inline constexpr int kMaxInFlight = 32768;

struct LoadPlan {
  // A closed loop keeps this many requests in flight.
  int concurrency = 1;
  // If set, an open loop instead: Poisson arrivals per second, however the server is doing.
  std::optional<double> rate;
  // Sending stops at the first of these limits, and one must be set.
  std::optional<int64_t> count;
  std::optional<std::chrono::nanoseconds> duration;
  uint64_t seed = 0;
  bool keep_replies = false;
};

struct Failures {
  int64_t count = 0;
  std::string first_message;
};

struct LoadResult {
  int64_t errors() const { return requests - std::ssize(latencies); }

  int64_t requests = 0;
  // From the start to the last answer.
  std::chrono::nanoseconds elapsed{0};
  // Of the requests that succeeded, in rising order. An open loop counts from the time at which
  // each was due, so a delay in sending cannot hide a slow server.
  std::vector<std::chrono::nanoseconds> latencies;
  std::map<absl::StatusCode, Failures> failures;
  // With keep_replies: for each of the given requests, its first successful reply.
  std::vector<std::optional<NamedTensors>> replies;
};

// The times of a Poisson process, counted from its start.
class Arrivals {
 public:
  Arrivals(double rate, uint64_t seed) : rate_(rate), random_(seed, Random::Purpose::kArrivals) {}

  std::chrono::nanoseconds Next();

 private:
  double rate_;
  Random random_;
  std::chrono::duration<double> time_{0};
};

// Sends `requests`, which must not be empty, in order and round again. Returns once all that were
// sent have been answered.
LoadResult RunLoad(Client& client, std::span<const InferRequest> requests, const LoadPlan& plan);

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_LOAD_H_
