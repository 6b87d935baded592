// What became of the requests of one simulated run.
#ifndef LENGTHWISE_BENCH_SIMULATOR_OUTCOME_H_
#define LENGTHWISE_BENCH_SIMULATOR_OUTCOME_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"

#include "core/scheduling/demand.h"

namespace lengthwise::simulator {

struct Outcome {
  struct Request {
    int64_t length = 0;
    int priority = kDefaultPriority;
    TimePoint arrived;
    std::optional<Duration> latency;  // Unset if it was refused, or answered too late.
  };

  // Requests that were not answered count as the slowest.
  Duration Percentile(double share) const;

  // Of the requests that `counts`.
  double AnsweredShare(absl::FunctionRef<bool(const Request&)> counts) const;

  // Of those with a length from `shortest` to `longest`.
  double AnsweredShare(int64_t shortest, int64_t longest) const;

  std::vector<Request> requests;
  int64_t batches = 0;
  int64_t batches_out_of_memory = 0;

  // Up to the last arrival.
  int64_t bulk_cells = 0;
  Duration longest_batch = {};
};

}  // namespace lengthwise::simulator

#endif  // LENGTHWISE_BENCH_SIMULATOR_OUTCOME_H_
