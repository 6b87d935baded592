// How rows that take cells from each other are priced and batched.
#include "tests/core/scheduling/fixtures.h"

namespace lengthwise {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;
using testing::ElementsAre;

// A CPU on which a row of 100 takes 10 ms, and a batch 1 ms more.
class SharedCellsTest : public testing::Test {
 protected:
  // Rows of 100, each of which takes `shared` cells from the one before it.
  absl::Status Send(size_t count, int64_t shared, std::optional<Duration> budget = {}) {
    std::vector<Row>& rows = requests_.emplace_back(count, Row{.lengths = {100}});
    for (size_t row = 1; row < count && shared > 0; ++row) {
      rows[row].follows = &rows[row - 1];
      rows[row].shared = shared;
    }
    const RequestId id = requests_.size() - 1;
    const Demand demand{
        .rows = rows, .deadline = budget ? driver_.now + *budget : kNever, .caller = id};
    return driver_.policy.Admit(id, demand, /*devices=*/1, driver_.now, driver_.refused);
  }

  // The rows in each batch, until none waits.
  std::vector<size_t> Batches() {
    std::vector<size_t> sizes;
    for (driver_.now += 1ms; driver_.policy.waiting().rows > 0;)
      sizes.push_back(driver_.policy.Take(driver_.Decide(), driver_.refused).size());
    return sizes;
  }

  PolicyDriver& driver() { return driver_; }

 private:
  static PolicySpec Spec() {
    PolicySpec spec = SpecFor({.max_elements = 2000}, {.each_batch = 1e-3, .each_cell = 1e-4}, 1);
    spec.pricing.packed = true;
    spec.pricing.max_computed = 500;
    return spec;
  }

  PolicyDriver driver_{Spec()};
  std::deque<std::vector<Row>> requests_;
};

TEST_F(SharedCellsTest, RowsThatShareNothingStillGoOneByOneWhileFewWait) {
  ASSERT_TRUE(Send(4, 0).ok());
  EXPECT_THAT(Batches(), ElementsAre(1, 1, 1, 1));
}

TEST_F(SharedCellsTest, RowsThatShareStayTogetherAndHoldUpNoOtherRequest) {
  for (const size_t rows : {6, 4, 5}) ASSERT_TRUE(Send(rows, 50).ok());
  std::vector<size_t> sizes = Batches();
  std::ranges::sort(sizes);
  EXPECT_THAT(sizes, ElementsAre(4, 5, 6));
}

TEST_F(SharedCellsTest, ALoneRowWaitsForNoneOfThem) {
  ASSERT_TRUE(Send(16, 50).ok());
  ASSERT_TRUE(Send(1, 0).ok());
  EXPECT_THAT(Batches(), ElementsAre(1, 16));
}

TEST_F(SharedCellsTest, SharedCellsCountTowardsMaxElements) {
  ASSERT_TRUE(Send(25, 90).ok());
  EXPECT_THAT(Batches(), ElementsAre(20, 5));
}

// Seven rows compute 580 cells and share 120. Eight would compute 660, and share 140.
TEST_F(SharedCellsTest, ABatchComputesOneMoreCellForEachThatItShares) {
  ASSERT_TRUE(Send(10, 20).ok());
  EXPECT_THAT(Batches(), ElementsAre(7, 3));
}

TEST_F(SharedCellsTest, ADeadlineIsJudgedByTheCellsThatAreComputed) {
  ASSERT_TRUE(Send(1, 0).ok());
  EXPECT_TRUE(absl::IsDeadlineExceeded(Send(16, 0, 120ms)));
  EXPECT_TRUE(Send(16, 50, 120ms).ok());
  EXPECT_THAT(Batches(), ElementsAre(1, 16));
}

TEST_F(SharedCellsTest, AReportCountsThemAsRealAndNotAsPadding) {
  Tally batch;
  for (const int64_t shared : {0, 30}) batch.Add(Lengths{100}, shared);
  driver().policy.Start({}, batch, /*cores=*/1, driver().now);
  const BatchReport report =
      driver().policy.Finish({}, BatchOutcome::kSucceeded, driver().now + 1s);
  EXPECT_EQ(report.real_elements, 200);
  EXPECT_EQ(report.padding_elements, 0);
  EXPECT_EQ(report.shared_elements, 30);
}

}  // namespace
}  // namespace lengthwise
