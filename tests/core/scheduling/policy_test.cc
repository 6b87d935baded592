// Which requests get in, and what the policy learns from batches.
#include "tests/core/scheduling/fixtures.h"

namespace lengthwise {
namespace {

using absl::StatusCode;
using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""ns;
using std::chrono_literals::operator""s;
using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;
using testing::SizeIs;

// Each row runs alone, for 10 ms.
PolicySpec OneByOne(int64_t max_queue = 4096) {
  return SpecFor({.max_rows = 1, .max_queue = max_queue}, {.each_row = 0.01});
}

TEST(AdmissionTest, AnIdleModelRunsWhatItIsSentWhateverItPredicts) {
  PolicyDriver driver(OneByOne());
  EXPECT_THAT(driver.Admit({.budget = 1ms}), IsOk());
  EXPECT_THAT(driver.Start(), ElementsAre(0));
  EXPECT_THAT(driver.Admit({.budget = 1ms}), Fails(StatusCode::kDeadlineExceeded, "out of reach"));
}

TEST(AdmissionTest, ABurstGetsInAsFarAsItCanBeAnsweredInTime) {
  PolicyDriver driver(OneByOne());
  EXPECT_EQ(driver.AdmitMany(100, {.budget = 755ms}), 75);
  for (int batch = 0; batch < 75; ++batch) {
    EXPECT_THAT(driver.Start(), SizeIs(1));
    driver.Finish(10ms);
  }
  EXPECT_THAT(driver.refused, IsEmpty());
  EXPECT_EQ(driver.AdmitMany(100, {.budget = 755ms}), 75);
}

TEST(AdmissionTest, AQueueThatHasStoodIsKeptToHalfOfADeadline) {
  PolicyDriver driver(OneByOne());
  driver.AdmitMany(60, {.budget = 1s});
  for (int batch = 0; batch < 25; ++batch) {
    ASSERT_THAT(driver.Admit({.budget = 1s}), IsOk()) << "after " << batch;
    driver.Start();
    driver.Finish(10ms);
  }
  EXPECT_THAT(driver.Admit({.budget = 1s}), Fails(StatusCode::kDeadlineExceeded, "overloaded"));
  EXPECT_THAT(driver.Admit({.budget = 1s, .priority = 3}), IsOk());
  while (driver.policy.waiting().rows > 0) {
    driver.Start();
    driver.Finish(10ms);
  }
  EXPECT_EQ(driver.AdmitMany(90, {.budget = 1s}), 90);
}

TEST(AdmissionTest, OnlyWorkThatIsAtLeastAsUrgentCounts) {
  PolicyDriver driver(OneByOne());
  driver.AdmitMany(800, {.priority = 7});
  EXPECT_THAT(driver.Admit({.budget = 2s, .priority = 7}), Fails(StatusCode::kDeadlineExceeded));
  EXPECT_THAT(driver.Admit({.budget = 2s, .priority = 1}), IsOk());
  EXPECT_THAT(driver.Start(), ElementsAre(801));
}

TEST(AdmissionTest, AFullQueueShedsTheNewestOfTheLowestPriority) {
  PolicyDriver driver(OneByOne(/*max_queue=*/3));
  for (const int priority : {7, 7, 5}) ASSERT_THAT(driver.Admit({.priority = priority}), IsOk());
  EXPECT_THAT(driver.Admit({.priority = 7}), Fails(StatusCode::kUnavailable, "queue is full"));
  EXPECT_EQ(driver.AdmitMany(4, {.priority = 1}), 3);
  EXPECT_THAT(driver.refused, ElementsAre(Field(&Refusal::request, 1), Field(&Refusal::request, 0),
                                          Field(&Refusal::request, 2)));
}

TEST(AdmissionTest, WorkQueuedDuringASlowSpellIsRepricedWhenThatEnds) {
  PolicySpec spec = OneByOne();
  spec.learned_costs.emplace().Calibrate(Work::OfRow(Lengths{10}), 1e-3);
  PolicyDriver driver(std::move(spec));
  const auto run_three = [&](Duration each) {
    for (int batch = 0; batch < 3; ++batch) {
      driver.Start();
      driver.Finish(each);
    }
  };
  driver.AdmitMany(3, {});
  run_three(100ms);
  driver.AdmitMany(20, {});
  EXPECT_THAT(driver.Admit({.budget = 50ms}), Fails(StatusCode::kDeadlineExceeded));
  run_three(1ms);
  EXPECT_THAT(driver.Admit({.budget = 50ms}), IsOk());
}

TEST(FairnessTest, ANewcomerIsAdmittedAndRunsNextBesideACallerThatHasFilledTheQueue) {
  PolicyDriver driver(OneByOne(/*max_queue=*/1000));
  EXPECT_EQ(driver.AdmitMany(1001, {}), 1000);
  driver.now += 5s;
  ASSERT_THAT(driver.Admit({.budget = 100ms, .caller = 1}), IsOk());
  driver.now += 10ms;
  EXPECT_THAT(driver.Start(), ElementsAre(1001));
  EXPECT_THAT(driver.Admit({}), Fails(StatusCode::kUnavailable, "queue is full"));
}

TEST(FairnessTest, CallersWithOneRequestEachGoInOrderOfArrival) {
  PolicyDriver driver(OneByOne());
  for (CallerId caller = 0; caller < 200; ++caller) {
    ASSERT_THAT(driver.Admit({.length = 200 - static_cast<int64_t>(caller), .caller = caller}),
                IsOk());
    driver.now += 1ms;
  }
  for (RequestId next = 0; next < 200; ++next) {
    ASSERT_THAT(driver.Start(), ElementsAre(next));
    driver.Finish(10ms);
  }
}

// One caller's peak makes it look crowded, and its deadlines end the wait that would make up for
// it.
TEST(FairnessTest, ACallerWithFewRowsWaitingCannotStarveOneWithDeadlines) {
  PolicyDriver driver(OneByOne());
  std::vector<CallerId> owners;
  const auto send = [&](const PolicyDriver::Send& request) {
    owners.push_back(request.caller);
    driver.Admit(request).IgnoreError();
  };
  for (int request = 0; request < 90; ++request) send({.budget = 1s, .caller = 0});
  for (int request = 0; request < 3; ++request) send({.caller = 1});
  std::array<int, 2> ran = {};
  for (int batch = 0; batch < 2000; ++batch) {
    const CallerId owner = owners.at(driver.Start().at(0));
    ++ran.at(owner);
    driver.Finish(10ms);
    if (owner == 1) send({.caller = 1});
    for (int request = 0; request < 2; ++request) send({.budget = 1s, .caller = 0});
  }
  EXPECT_NEAR(ran[0], 1000, 50);
}

TEST(FairnessTest, BusyCallersGetLikeSharesOfTheTimeWhateverTheyKeepWaiting) {
  PolicyDriver driver(SpecFor({.max_rows = 1}, {.each_cell = 1e-3}, /*cpu_workers=*/1));
  const std::array<PolicyDriver::Send, 2> sends = {
      {{.length = 100, .caller = 0}, {.length = 10, .caller = 1}}};
  std::vector<CallerId> owners;
  const auto send = [&](CallerId caller) {
    ASSERT_THAT(driver.Admit(sends[caller]), IsOk());
    owners.push_back(caller);
  };
  for (int i = 0; i < 2040; ++i) send(i < 2000 ? 0 : 1);
  std::array<double, 2> milliseconds = {};
  for (int batch = 0; batch < 40'000; ++batch) {
    const CallerId caller = owners[driver.Start().front()];
    driver.Finish(sends[caller].length * 1ms);
    milliseconds[caller] += static_cast<double>(sends[caller].length);
    send(caller);
  }
  // In order of arrival the second would get a five-hundredth.
  EXPECT_GT(milliseconds[1], milliseconds[0] / 4);
  EXPECT_GT(milliseconds[0], milliseconds[1] / 4);
}

TEST(PolicyTest, APlanReadsNoMoreOfALongQueueThanOfAShortOne) {
  PolicyDriver driver(SpecFor({.max_rows = 16, .max_queue = 100'000}, {.each_row = 0.01}));
  for (const int more : {1000, 20'000}) {
    driver.AdmitMany(more, {});
    EXPECT_THAT(driver.policy.Observe({}, false, driver.now)->front, SizeIs(128));
  }
}

TEST(PolicyTest, OnACpuAPlanReadsNoMoreThanItsBatchesAreWorth) {
  const auto rows_in_sight = [](double seconds_per_cell) {
    const Prices prices = {.each_batch = seconds_per_cell, .each_cell = seconds_per_cell};
    PolicyDriver driver(SpecFor({}, prices, /*cpu_workers=*/1));
    for (int row = 0; row < 3000; ++row) EXPECT_THAT(driver.Admit({.length = 1 + row}), IsOk());
    driver.Start();
    driver.Finish(Duration(1));
    return driver.policy.Observe({}, /*contended=*/false, driver.now)->front.size();
  };
  EXPECT_EQ(rows_in_sight(1e-6), 64);
  EXPECT_EQ(rows_in_sight(1e-2), 2048);
}

TEST(BatchLimitTest, FallsToAFloorAndRecovers) {
  PolicyDriver driver(
      SpecFor({.grouper = GrouperKind::kFifo, .max_elements = 6400}, {.each_row = 0.01}));
  const auto run_out_with = [&](int rows) {
    driver.AdmitMany(rows, {});
    driver.Start();
    driver.Finish(1ms, BatchOutcome::kOutOfMemory);
    return driver.policy.BatchElements(driver.now);
  };
  EXPECT_EQ(run_out_with(1), 6400);
  EXPECT_EQ(run_out_with(100), 750);
  EXPECT_EQ(run_out_with(2), 100);
  driver.AdmitMany(50, {});
  EXPECT_THAT(driver.Choice(), SizeIs(10));
  EXPECT_THAT(driver.Admit({.length = 6400}), IsOk());
  EXPECT_EQ(driver.policy.BatchElements(driver.now + 5s - 1ns), 100);
  EXPECT_EQ(driver.policy.BatchElements(driver.now + 5s), 200);
  EXPECT_EQ(driver.policy.BatchElements(driver.now + 30s), 6400);
  EXPECT_EQ(driver.policy.BatchElements(driver.now + std::chrono::years(1)), 6400);
}

}  // namespace

}  // namespace lengthwise
