#include <algorithm>
#include <limits>
#include <random>

#include "core/grouping/adaptive_grouper.h"
#include "core/grouping/batching.h"
#include "core/grouping/best_thresholds.h"
#include "core/grouping/partition.h"
#include "tests/core/fixtures.h"

namespace lengthwise {
namespace {

LengthTable TableOf(const std::vector<int64_t>& lengths) {
  LengthTable table({"l_n"});
  for (const int64_t length : lengths) table.Add({&length, 1});
  return table;
}

TEST(GrouperTest, ThresholdsAreInclusiveAndDropEmptyBuckets) {
  EXPECT_THAT(ThresholdGrouper("L_n", {50, 7, 20}).Group(TableOf({51, 7, 8, 2, 20})),
              IsOkAndHolds(Partition{{1, 3}, {2, 4}, {0}}));
  EXPECT_THAT(ThresholdGrouper("l_n", {3, 3}).Group(TableOf({1})), IsInvalid("3 twice"));
  EXPECT_THAT(ThresholdGrouper("l_n", {}).Group(TableOf({1})), IsInvalid("at least one"));
  EXPECT_THAT(ThresholdGrouper("l_m", {3}).Group(TableOf({1})), IsInvalid("did you mean 'l_n'"));
}

TEST(GrouperTest, ThresholdsOnSeveralLabelsMultiply) {
  LengthTable table({"l_h", "l_w"});
  for (const Lengths& item : {Lengths{1, 9}, {9, 1}, {2, 8}, {1, 1}}) table.Add(item);
  EXPECT_THAT(ThresholdGrouper({{"l_h", {5}}, {"l_w", {5}}}).Group(table),
              IsOkAndHolds(Partition{{3}, {0, 2}, {1}}));
}

TEST(GrouperTest, GivenPartitionsAndRunsMustCoverTheItems) {
  const LengthTable table = TableOf({4, 4, 4});
  EXPECT_THAT(SingleGrouper().Group(table), IsOkAndHolds(Partition{{0, 1, 2}}));
  EXPECT_THAT(RunGrouper({1, 2}).Group(table), IsOkAndHolds(Partition{{0}, {1, 2}}));
  EXPECT_THAT(RunGrouper({1, 1}).Group(table), IsInvalid("sum to 2, but there are 3"));
  EXPECT_THAT(FixedGrouper({{2, 0}, {1}}).Group(table), IsOkAndHolds(Partition{{2, 0}, {1}}));
  EXPECT_THAT(FixedGrouper({{2, 0}}).Group(table), IsInvalid("leaves out item 1"));
  EXPECT_THAT(FixedGrouper({{0, 1}, {1, 2}}).Group(table), IsInvalid("item 1 twice"));
}

// The least cost of splitting the sorted `lengths` from `first` on with `cuts` more thresholds.
int64_t CheapestByTrial(const std::vector<int64_t>& lengths, size_t first, int cuts, int power) {
  int64_t least = std::numeric_limits<int64_t>::max() / 2;
  for (size_t end = first + 1; end <= lengths.size(); ++end) {
    const bool last = end == lengths.size();
    if (last != (cuts == 0) || (!last && lengths[end] == lengths[end - 1])) continue;
    const int64_t edge = lengths[end - 1];
    const int64_t cost = static_cast<int64_t>(end - first) * (power == 1 ? edge : edge * edge);
    least = std::min(least, cost + (last ? 0 : CheapestByTrial(lengths, end, cuts - 1, power)));
  }
  return least;
}

TEST(BestBucketsTest, EqualsTryingEveryChoice) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::vector<int64_t> lengths = {1, 2, 3, 4, 5};
    for (int i = 0; i < 16; ++i)
      lengths.push_back(1 + static_cast<int64_t>(random() % (2U << (random() % 7))));
    const int cuts = 1 + static_cast<int>(seed % 4);
    const int power = 1 + static_cast<int>(seed / 4 % 2);
    absl::int128 cost = 0;
    for (const Bucket& bucket :
         Must(BestBuckets(lengths, cuts, static_cast<LengthCost>(power - 1))))
      cost += bucket.cost;
    std::ranges::sort(lengths);
    ASSERT_EQ(cost, CheapestByTrial(lengths, 0, cuts, power)) << "seed " << seed;
  }
  EXPECT_THAT(BestBuckets({3, 3, 9}, 2, LengthCost::kLinear), IsInvalid("there are 2"));
}

// A millisecond for each batch, and another for each hundred cells.
struct KnownCosts : CostModel {
  double Seconds(const Work& work) const override { return 1e-3 + 1e-5 * work.cells; }
};

Pricing PricingFor(size_t labels, int64_t max_rows = 64, int64_t max_elements = 100'000) {
  return {.grid = {.lengths = std::vector<ShapeGrid::LengthSteps>(labels)},
          .max_rows = max_rows,
          .max_elements = max_elements,
          .costs = std::make_shared<KnownCosts>()};
}

Work WorkOf(const Pricing& pricing, const LengthTable& table, const std::vector<int64_t>& group) {
  Tally tally;
  for (const int64_t item : group) tally.Add(table[item]);
  return pricing.WorkOf(tally);
}

TEST(AdaptiveGrouperTest, PadsOnlyWhereThatIsCheaperThanAnotherBatch) {
  EXPECT_THAT(AdaptiveGrouper(PricingFor(1)).Group(TableOf({9, 500, 16, 12, 480})),
              IsOkAndHolds(Partition{{4, 1}, {0, 3, 2}}));
}

TEST(AdaptiveGrouperTest, FindsTheCheapestPartitionOfAFewRows) {
  const auto pricing = std::make_shared<Pricing>(PricingFor(1));
  for (uint32_t seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    std::vector<int64_t> lengths(8);
    for (int64_t& length : lengths) length = 1 + static_cast<int64_t>(random() % 200);
    const LengthTable table = TableOf(lengths);
    double planned = 0;
    for (const auto& group : Must(AdaptiveGrouper(*pricing).Group(table)))
      planned += pricing->costs->Seconds(WorkOf(*pricing, table, group));
    std::ranges::sort(lengths);
    double least = 1e9;
    for (int cuts = 0; cuts < 8; ++cuts) {
      least = std::min(least, 1e-3 * (cuts + 1) +
                                  1e-5 * static_cast<double>(CheapestByTrial(lengths, 0, cuts, 1)));
    }
    ASSERT_NEAR(planned, least, 1e-12) << "seed " << seed;
  }
}

TEST(AdaptiveGrouperTest, GivesLegalBatchesWithSeveralLengthsAndACoarseGrid) {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const auto pricing =
        std::make_shared<Pricing>(PricingFor(2, /*max_rows=*/12, /*max_elements=*/1500));
    if (seed % 2 == 0)
      pricing->grid = {.row_steps = Ladder(12, 2),
                       .lengths = {{.steps = {8, 16, 40}}, {.multiple = 4}}};
    LengthTable table({"l_h", "l_w"});
    for (int i = 0; i < 70; ++i)
      table.Add(Lengths{1 + static_cast<int64_t>(random() % 40),
                        1 + static_cast<int64_t>(random() % 40)});
    const Partition partition = Must(AdaptiveGrouper(*pricing).Group(table));
    ASSERT_THAT(CheckPartition(partition, 70), IsOk());
    double saved = 0;
    for (const auto& group : partition) {
      ASSERT_TRUE(pricing->Fits(WorkOf(*pricing, table, group))) << "seed " << seed;
      saved -= pricing->costs->Seconds(WorkOf(*pricing, table, group));
      for (const int64_t item : group)
        saved += pricing->costs->Seconds(WorkOf(*pricing, table, {item}));
    }
    EXPECT_GT(saved, 1e-3) << "seed " << seed;
  }
}

TEST(CostModelTest, ExtrapolatesAndIsNotThrownByOneSlowBatch) {
  const auto truth = [](const Work& work) { return 2e-3 + 1e-5 * work.cells + 2e-8 * work.pairs; };
  const auto shape = [](double rows, int64_t length) { return Work::OfRow({&length, 1}) * rows; };
  LearnedCostModel model;
  for (const int64_t length : {6, 60, 500}) {
    for (const double rows : {1, 4})
      model.Calibrate(shape(rows, length), truth(shape(rows, length)));
  }
  const Work unseen = shape(48, 200);
  EXPECT_NEAR(model.Seconds(unseen) / truth(unseen), 1, 0.05);
  model.Observe(shape(4, 60), 100 * truth(shape(4, 60)));
  EXPECT_NEAR(model.Seconds(unseen) / truth(unseen), 1, 0.1);
  for (int i = 0; i < 400; ++i) {
    const Work live = shape(1 + i % 2 * 3, i % 3 == 0 ? 6 : 60);
    model.Observe(live, 3 * truth(live));
  }
  EXPECT_NEAR(model.Seconds(shape(4, 60)) / truth(shape(4, 60)), 3, 0.3);
}

TEST(CostModelTest, ForgetsASlowSpellWithinThreeBatches) {
  const Work work = Work::OfRow(Lengths{16});
  LearnedCostModel model;
  model.Calibrate(work, 1e-3);
  for (int i = 0; i < 200; ++i) model.Observe(work, 0.1);
  EXPECT_NEAR(model.Seconds(work), 0.1, 0.01);
  for (int i = 0; i < 3; ++i) model.Observe(work, 1e-3);
  EXPECT_NEAR(model.Seconds(work), 1e-3, 2e-4);
  for (int i = 0; i < 40; ++i) {
    model.Observe(work, 1e-3);
    ASSERT_NEAR(model.Seconds(work), 1e-3, 3e-4) << "after " << i << " more";
  }
}

}  // namespace
}  // namespace lengthwise
