// The real policy on measured batch times. Nothing here is timed: the clock is simulated.
#include "bench/simulator/simulation.h"
#include "tests/core/fixtures.h"

namespace lengthwise::simulator {
namespace {

using client::Workload;
using Request = Outcome::Request;

constexpr Duration kLimit = std::chrono::seconds(1);

Scenario MiniLm(Workload workload, BatchingSpec batching = {}) {
  return {.table = Must(TimeTable::Read(TIME_TABLE, /*overhead=*/0)),
          .workload = workload,
          .batching = std::move(batching),
          .device = {.workers = 1, .cores = 1},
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
    Scenario one_by_one = MiniLm(workload, {.grouper = GrouperKind::kFifo, .max_rows = 1});
    const double most = Goodput(one_by_one, kLimit);
    Scenario batched = MiniLm(workload);
    batched.arrivals = one_by_one.arrivals = 15'000;
    for (const double share : {0.2, 0.4, 0.6, 0.8, 1.0}) {
      EXPECT_LE(ToSeconds(Simulate(batched, share * most).Percentile(0.99)),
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

TEST(SimulatorTest, UnderOverloadTheUrgentTenthIsAnswered) {
  for (const DeviceSpec& device : {Scenario().device, {.workers = 4, .cores = 4}}) {
    Scenario scenario = MiniLm(Workload::kText);
    scenario.device = device;
    const double goodput = Goodput(scenario, kLimit);
    scenario.deadline = 2 * kLimit;
    scenario.urgent_share = 0.1;
    scenario.arrivals = 15'000;
    const Outcome outcome = Simulate(scenario, 5 * goodput);
    EXPECT_GT(5 * outcome.AnsweredShare(0, 512), 0.9);
    EXPECT_GT(outcome.AnsweredShare([](const Request& request) { return request.priority == 1; }),
              0.95);
  }
}

TEST(SimulatorTest, ASlowSpellIsForgottenOnceItEnds) {
  constexpr TimePoint kSpellEnds(std::chrono::seconds(30));
  Scenario scenario = MiniLm(Workload::kText);
  scenario.deadline = kLimit;
  scenario.slowdown = [&](TimePoint now) { return now < kSpellEnds ? 30 : 1; };
  const Outcome outcome = Simulate(scenario, 30);
  EXPECT_LT(outcome.AnsweredShare([&](const Request& each) { return each.arrived < kSpellEnds; }),
            0.5);
  EXPECT_EQ(outcome.AnsweredShare(
                [&](const Request& each) { return each.arrived > kSpellEnds + 2 * kLimit; }),
            1);
}

TEST(SimulatorTest, BatchesShrinkWhileMemoryIsShortAndGrowAgainAfterwards) {
  Scenario scenario = MiniLm(Workload::kText, {.grouper = GrouperKind::kFifo, .max_queue = 10'000});
  scenario.arrivals = 10'000;
  const double rate = 1e6;  // All at once, so batches are as full as they may be.
  const Outcome ample = Simulate(scenario, rate);

  scenario.memory = [](TimePoint) { return 600; };
  const Outcome always_short = Simulate(scenario, rate);
  EXPECT_EQ(always_short.AnsweredShare(0, 512), 1);
  EXPECT_GT(always_short.batches_out_of_memory, 0);
  EXPECT_LT(always_short.batches_out_of_memory, always_short.batches / 50);

  scenario.memory = [](TimePoint now) { return now < TimePoint(kLimit) ? 600 : 1e9; };
  const Outcome once_short = Simulate(scenario, rate);
  EXPECT_GT(once_short.batches_out_of_memory, 0);
  EXPECT_LT(once_short.batches - ample.batches, (always_short.batches - ample.batches) / 3);
}

TEST(SimulatorTest, ABulkJobCostsAQueryTwoBatchesAtMostAndKeepsItsRate) {
  for (const DeviceSpec& device : {Scenario().device, {.workers = 1, .cores = 1}}) {
    for (const Bulk& bulk :
         {Bulk{.requests = 2}, {.rows = 32, .requests = 64}, {.requests = 2, .callers = 0}}) {
      Scenario scenario = MiniLm(Workload::kSkewed);
      scenario.device = device;
      scenario.arrivals = 300;
      const Interference found = Interfere(scenario, bulk, /*rate=*/5);
      EXPECT_LE(found.batches_of_delay, 2)
          << bulk.rows << " rows, " << device.workers << " workers";
      EXPECT_GE(found.bulk_rate_with_own_work, 0.95);
    }
  }
}

TEST(SimulatorTest, AModelThatIsFloodedLeavesAnotherItsShareOfTheDevice) {
  Scenario light = MiniLm(Workload::kText);
  const double goodput = Goodput(light, kLimit);
  light.deadline = 2 * kLimit;
  Scenario flooded = light;
  flooded.arrivals *= 20;
  const std::vector<Outcome> outcomes = Simulate({{light, flooded}}, {{goodput / 4, 5 * goodput}});
  EXPECT_GT(outcomes[0].AnsweredShare(0, 512), 0.99);
  EXPECT_GT(5 * outcomes[1].AnsweredShare(0, 512), 0.6);
}

}  // namespace
}  // namespace lengthwise::simulator
