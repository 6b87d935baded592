// Drives the real scheduler with random arrivals, on a device whose batch times come from a table.
#ifndef LENGTHWISE_BENCH_SIMULATOR_SIMULATION_H_
#define LENGTHWISE_BENCH_SIMULATOR_SIMULATION_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "bench/simulator/time_table.h"
#include "client/workload.h"
#include "core/grouping/batching.h"

namespace lengthwise::simulator {

struct Scenario {
  std::shared_ptr<const TimeTable> table;
  client::Workload workload = client::Workload::kText;
  BatchingSpec batching;  // Its limits are lowered to the table's.

  // Whether the scheduler learns costs as a server does, or is told the table.
  bool learns = true;

  // How long before the running batch ends the next one is picked.
  Duration lead = std::chrono::microseconds(200);

  // Whether batches grow only while that pays, as on a CPU with one worker.
  bool on_cpu = false;

  std::optional<Duration> deadline;
  int64_t arrivals = 20'000;
  uint64_t seed = 0;
};

struct Outcome {
  struct Request {
    int64_t length = 0;
    std::optional<Duration> latency;  // Unset if it was refused, or answered too late.
  };

  // Requests that were not answered count as the slowest.
  Duration Percentile(double share) const;

  // Of the requests with a length from `shortest` to `longest`.
  double AnsweredShare(int64_t shortest, int64_t longest) const;

  std::vector<Request> requests;
  double seconds = 0;  // Until the last arrival.
};

// Poisson arrivals at `rate` per second.
Outcome Simulate(const Scenario& scenario, double rate);

// The highest rate, to within half a percent, at which p99 latency is within `limit`. 0 if none is.
double Goodput(const Scenario& scenario, Duration limit);

}  // namespace lengthwise::simulator

#endif  // LENGTHWISE_BENCH_SIMULATOR_SIMULATION_H_
