// Drives the real policy with random arrivals, on a device whose batch times come from a table.
#ifndef LENGTHWISE_BENCH_SIMULATOR_SIMULATION_H_
#define LENGTHWISE_BENCH_SIMULATOR_SIMULATION_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "bench/simulator/outcome.h"
#include "bench/simulator/time_table.h"
#include "client/workload.h"
#include "core/grouping/batching.h"
#include "core/scheduling/device_schedule.h"

namespace lengthwise::simulator {

// A job that keeps the device full for as long as the other requests arrive.
struct Bulk {
  client::Workload workload = client::Workload::kText;
  int64_t rows = 2048;   // In each request.
  int64_t requests = 1;  // That are open at once.

  // Over which it spreads them. With none, it shares the first of the other requests' callers, as
  // behind a proxy that does not say who called.
  int64_t callers = 1;
};

// One model and its traffic.
struct Scenario {
  std::shared_ptr<const TimeTable> table;
  client::Workload workload = client::Workload::kText;
  BatchingSpec batching;  // Its limits are lowered to the table's.

  // Whether the policy learns costs as a server does, or is told the table.
  bool learns = true;

  // By default a GPU. With `cores` it is a CPU, whose speed grows in step with them.
  DeviceSpec device = {.workers = 3};

  // How many times the table's time a batch takes, by when it starts. Unset: once.
  std::function<double(TimePoint)> slowdown;

  // How many elements fit in memory, likewise. Unset: any number.
  std::function<double(TimePoint)> memory;

  std::optional<Duration> deadline;
  double urgent_share = 0;  // Of the requests, which have priority 1.
  int64_t arrivals = 20'000;
  int64_t callers = 1;  // Each request comes from one of them, at random.
  std::optional<Bulk> bulk;
  uint64_t seed = 0;
};

// Poisson arrivals at `rate` per second, from the time 0.
Outcome Simulate(const Scenario& scenario, double rate);

// The same for models that take turns on one device, each at its own rate.
std::vector<Outcome> Simulate(std::span<const Scenario> scenarios, std::span<const double> rates);

// What a bulk job and the scenario's own requests, at `rate`, do to each other.
struct Interference {
  double batches_of_delay = 0;  // What their p99 gains, over the time of the job's longest batch.
  double bulk_rate = 0;         // Over its rate alone.
  double bulk_rate_with_own_work = 0;  // Plus the share of the device that they need, one by one.
};
Interference Interfere(Scenario scenario, const Bulk& bulk, double rate);

// The highest rate, to within half a percent, at which p99 latency is within `limit`. 0 if none is.
double Goodput(const Scenario& scenario, Duration limit);

}  // namespace lengthwise::simulator

#endif  // LENGTHWISE_BENCH_SIMULATOR_SIMULATION_H_
