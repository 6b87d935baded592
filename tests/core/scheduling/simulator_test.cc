// The real scheduler on measured batch times. Nothing here is timed: the clock is simulated.
#include "bench/simulator/simulation.h"
#include "tests/core/fixtures.h"

namespace lengthwise::simulator {
namespace {

using client::Workload;

constexpr Duration kLimit = std::chrono::seconds(1);

Scenario MiniLm(Workload workload, BatchingSpec batching = {}) {
  return {.table = Must(TimeTable::Read(TIME_TABLE, /*overhead=*/0)),
          .workload = workload,
          .batching = std::move(batching),
          .on_cpu = true,
          .arrivals = 3000};
}

TEST(SimulatorTest, AdaptiveBeatsBothBaselinesWithNoTuning) {
  for (const Workload workload : {Workload::kText, Workload::kSkewed}) {
    const double adaptive = Goodput(MiniLm(workload), kLimit);
    EXPECT_GT(adaptive,
              Goodput(MiniLm(workload, {.grouper = GrouperKind::kFifo, .max_rows = 1}), kLimit));
    EXPECT_GT(adaptive,
              Goodput(MiniLm(workload, {.grouper = GrouperKind::kFifo, .max_rows = 32}), kLimit));
  }
}

TEST(SimulatorTest, OnACpuBatchingKeepsTheP99OfOneByOneAtAnyLoad) {
  // Any batch delays its first row a little, which may be the one at the percentile. Batches that
  // take whatever waits are over 10% worse.
  constexpr double kMargin = 1.02;
  for (const Workload workload : {Workload::kText, Workload::kSkewed, Workload::kUniform}) {
    const Scenario one_by_one = MiniLm(workload, {.grouper = GrouperKind::kFifo, .max_rows = 1});
    const double most = Goodput(one_by_one, kLimit);
    for (const double share : {0.2, 0.4, 0.6, 0.8, 1.0}) {
      EXPECT_LE(ToSeconds(Simulate(MiniLm(workload), share * most).Percentile(0.99)),
                kMargin * ToSeconds(Simulate(one_by_one, share * most).Percentile(0.99)))
          << "workload " << static_cast<int>(workload) << " at " << share;
    }
  }
}

TEST(SimulatorTest, OverloadKeepsGoodputAndDoesNotStarveLongRequests) {
  Scenario scenario = MiniLm(Workload::kSkewed);
  const double goodput = Goodput(scenario, kLimit);
  scenario.deadline = 2 * kLimit;
  scenario.arrivals = 15'000;
  for (const double times : {2, 5}) {
    const Outcome outcome = Simulate(scenario, times * goodput);
    EXPECT_GT(times * outcome.AnsweredShare(0, 512), 0.9);
    EXPECT_GT(outcome.AnsweredShare(448, 512), outcome.AnsweredShare(0, 447) / 2);
  }
}

}  // namespace
}  // namespace lengthwise::simulator
