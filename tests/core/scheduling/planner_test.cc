// Which of the waiting rows make the next batch.
#include "tests/core/scheduling/fixtures.h"

namespace lengthwise {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""ns;
using std::chrono_literals::operator""s;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

constexpr Prices kGpu = {.each_batch = 1e-3, .each_cell = 1e-5};
constexpr GrouperKind kFifo = GrouperKind::kFifo;

TEST(PlannerTest, HoldsABatchWithRoomUntilMaxWait) {
  PolicyDriver driver(SpecFor({.max_rows = 3, .max_wait = 5ms}, kGpu));
  const TimePoint start = driver.now;
  driver.AdmitMany(2, {});
  driver.now = start + 5ms - 1ns;
  EXPECT_THAT(driver.Choice(), IsEmpty());
  driver.policy.Take(driver.Decide(), driver.refused);
  EXPECT_EQ(driver.policy.NextChance({}, false), start + 5ms);
  driver.now = start + 5ms;
  EXPECT_THAT(driver.Choice(), ElementsAre(0, 1));
  driver.now = start;
  driver.AdmitMany(1, {});
  EXPECT_THAT(driver.Choice(), ElementsAre(0, 1, 2));
}

TEST(PlannerTest, HoldsARowForAtMostHalfOfItsTime) {
  PolicyDriver driver(SpecFor({.max_wait = 1s}, kGpu));
  driver.AdmitMany(1, {.budget = 10ms});
  EXPECT_EQ(driver.Decide().ask_again_at, driver.now + 5ms);
}

TEST(PlannerTest, AnArrivalDuringAPlanToWaitEndsTheWait) {
  PolicyDriver driver(SpecFor({.max_rows = 2, .max_wait = 1s}, kGpu));
  driver.AdmitMany(1, {});
  const Plan wait = driver.Decide();
  driver.AdmitMany(1, {});
  driver.policy.Take(wait, driver.refused);
  EXPECT_LE(driver.policy.NextChance({}, false), driver.now);
}

TEST(PlannerTest, FifoTakesTheOldestRowsThatFitThePaddedBudget) {
  PolicyDriver driver(SpecFor({.grouper = kFifo, .max_elements = 299}, kGpu));
  for (const int64_t length : {3, 4, 100, 1}) driver.AdmitMany(1, {.length = length});
  EXPECT_THAT(driver.Choice(), ElementsAre(0, 1));
}

TEST(PlannerTest, RowsWithDifferentKeysNeverShareABatch) {
  PolicyDriver driver(SpecFor({}, kGpu));
  for (const char* key : {"", "other", ""}) driver.AdmitMany(1, {.key = BatchKey(key)});
  EXPECT_THAT(driver.Choice(), ElementsAre(0, 2));
  // As if their hashes had been equal.
  EXPECT_THAT(driver.policy.Take({.rows = {{0}, {1}, {2}}}, driver.refused),
              ElementsAre(RowId{0}, RowId{2}));
}

TEST(PlannerTest, ALongRowWinsOnceItHasWaitedLongEnough) {
  const auto runs_long_row = [](Duration waited, std::optional<Duration> budget = {}) {
    PolicyDriver driver(SpecFor({}, {.each_batch = 1e-4, .each_cell = 1e-6}));
    driver.AdmitMany(1, {.length = 500, .budget = budget});
    driver.now += waited - 1ms;
    driver.AdmitMany(20, {.length = 5});
    driver.now += 1ms;
    return driver.Choice() == RequestIds{0};
  };
  EXPECT_FALSE(runs_long_row(5ms));
  EXPECT_TRUE(runs_long_row(9ms));
  EXPECT_FALSE(runs_long_row(3ms - 1ns, 6ms));
  EXPECT_TRUE(runs_long_row(3ms, 6ms));
}

TEST(PlannerTest, AnUrgentRowOvertakesOlderOnesButNotForEver) {
  const auto first_after = [](Duration head_start, std::optional<Duration> budget = {}) {
    PolicyDriver driver(SpecFor({.grouper = kFifo, .max_rows = 1}, {.each_row = 1e-4}));
    driver.AdmitMany(1, {});
    driver.now += head_start;
    driver.AdmitMany(1, {.budget = budget, .priority = 1});
    driver.now += 10ms;
    return driver.Choice();
  };
  EXPECT_THAT(first_after(69ms), ElementsAre(1));
  EXPECT_THAT(first_after(71ms), ElementsAre(0));
  EXPECT_THAT(first_after(60s, /*budget=*/20ms), ElementsAre(1));
}

// A row of 100 takes 10 ms, and a batch 1 ms more.
size_t RowsOnACpu(int waiting, int workers, int64_t length = 100,
                  const BatchingSpec& batching = {}) {
  PolicySpec spec = SpecFor(batching, {.each_batch = 1e-3, .each_cell = 1e-4}, workers);
  spec.pricing.packed = true;
  PolicyDriver driver(std::move(spec));
  driver.AdmitMany(waiting, {.length = length});
  driver.now += 1s;
  return driver.Choice().size();
}

TEST(TrimmingTest, ARowJoinsOnceItSparesTheQueueMoreThanItCostsTheBatch) {
  EXPECT_EQ(RowsOnACpu(10, /*workers=*/1), 1);
  EXPECT_EQ(RowsOnACpu(12, /*workers=*/1), 2);
  EXPECT_EQ(RowsOnACpu(120, /*workers=*/1), 11);
  EXPECT_EQ(RowsOnACpu(120, /*workers=*/4), 3);
  EXPECT_EQ(RowsOnACpu(8, /*workers=*/1, /*length=*/1), 8);
}

TEST(TrimmingTest, OnlyTheAdaptiveGrouperOnACpuLeavesRowsThatFit) {
  EXPECT_EQ(RowsOnACpu(4, /*workers=*/4), 1);
  EXPECT_EQ(RowsOnACpu(4, /*workers=*/0), 4);
  EXPECT_EQ(RowsOnACpu(4, /*workers=*/4, 100, {.grouper = kFifo}), 4);
  EXPECT_EQ(RowsOnACpu(4, /*workers=*/4, 100, {.max_wait = 5ms}), 4);
}

TEST(TrimmingTest, ATurnIsShortenedOnlyWhereThatCostsLittle) {
  const auto short_turn = [](Prices prices) {
    PolicyDriver driver(SpecFor({.grouper = kFifo}, prices));
    for (int i = 0; i < 100; ++i) driver.AdmitMany(1, {.priority = i == 70 ? 3 : 4});
    driver.contended = true;
    return driver.Choice();
  };
  EXPECT_THAT(short_turn({.each_row = 0.004}), ElementsAre(0, 1, 70));
  EXPECT_THAT(short_turn({.each_row = 1}), ElementsAre(70));
  EXPECT_THAT(short_turn({.each_row = 0.00009}), SizeIs(100));
  EXPECT_THAT(short_turn({.each_batch = 0.1, .each_row = 0.001}), SizeIs(84));
}

TEST(TrimmingTest, AFullPackedBatchStopsAtTheSizeBelowIfThatWastesLess) {
  const auto rows_run = [](int waiting, int64_t length) {
    PolicySpec spec = SpecFor({.max_rows = 21}, {.each_batch = 1e-4, .each_cell = 1e-6});
    spec.pricing.packed = true;
    spec.pricing.grid.total_steps = {2048, 2304};
    PolicyDriver driver(std::move(spec));
    driver.AdmitMany(waiting, {.length = length});
    return driver.Choice().size();
  };
  EXPECT_EQ(rows_run(/*waiting=*/30, /*length=*/100), 20);  // 2,000 of 2,048, not 2,100 of 2,304.
  EXPECT_EQ(rows_run(/*waiting=*/30, /*length=*/109), 21);  // 2,289 of 2,304.
  EXPECT_EQ(rows_run(/*waiting=*/30, /*length=*/50), 21);   // There is no size below.
  EXPECT_EQ(rows_run(/*waiting=*/21, /*length=*/100),
            21);  // The last would need a batch of its own.
}

class DeadlineTrimmingTest : public testing::Test {
 protected:
  // One row with 12.5 ms left, then 20 with time to spare. A batch takes 10 ms and 1 ms a row.
  void Queue(int priority) {
    driver.AdmitMany(1, {.budget = 100ms, .priority = priority});
    driver.now += std::chrono::microseconds(87'500);
    driver.AdmitMany(20, {});
  }

  void Overload() {
    ASSERT_THAT(driver.Admit({.budget = 15ms}), Fails(absl::StatusCode::kDeadlineExceeded));
  }

  // NOLINTNEXTLINE(readability-identifier-naming): the tests' own knob.
  PolicyDriver driver{SpecFor({.grouper = kFifo}, {.each_batch = 0.01, .each_row = 0.001})};
};

TEST_F(DeadlineTrimmingTest, LaterArrivalsDoNotPushABatchPastAnEarlierDeadline) {
  Queue(kDefaultPriority);
  EXPECT_THAT(driver.Start(), ElementsAre(0, 1));
  EXPECT_THAT(driver.refused, IsEmpty());
}

TEST_F(DeadlineTrimmingTest, UnderOverloadOneRowIsNotWorthAWastefulBatch) {
  Queue(kDefaultPriority);
  Overload();
  EXPECT_THAT(driver.Start(), SizeIs(20));
  EXPECT_THAT(driver.refused, SizeIs(1));
}

TEST_F(DeadlineTrimmingTest, UnlessItIsMoreUrgentThanThoseThatAreRefused) {
  Queue(kHighestPriority);
  Overload();
  EXPECT_THAT(driver.Start(), ElementsAre(0, 1));
}

}  // namespace

}  // namespace lengthwise
