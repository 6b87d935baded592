#include "core/probing/samples.h"

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/grouping/batching.h"
#include "core/probing/calibration.h"
#include "tests/core/probing/fixtures.h"

namespace lengthwise {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Ge;
using testing::Le;

Pricing PricingOn(const Signature& signature, ShapeGrid grid) {
  return MakePricing({}, signature, std::move(grid), std::make_shared<LearnedCostModel>());
}

Samples SamplesOf(const Signature& signature, std::span<const OwnedItem> examples = {}) {
  FunctionRunner runner([](const RowInBatch& row) { return Shifted(row, 0); });
  return Must(Samples::Find(signature, PricingOn(signature, ShapeGrid::Exact(signature)), examples,
                            runner));
}

TEST(SamplesTest, EveryShapeOfAGpusGridIsAMultiple) {
  for (const Layout layout : {Layout::kPadded, Layout::kPacked}) {
    const Signature signature =
        Must(Signature::Create({.inputs = {Floats("x", "(b, l_n)")},
                                .lengths = {{.name = "l_n", .max = 105, .multiple_of = 7}},
                                .layout = layout}));
    const ShapeGrid grid = layout == Layout::kPadded ? ShapeGrid::Coarse(signature, 16)
                                                     : ShapeGrid::CoarsePacked(signature, 16, 1000);
    for (const int64_t step : grid.lengths[0].steps) EXPECT_EQ(step % 7, 0) << step;
    for (const int64_t step : grid.total_steps) EXPECT_EQ(step % 7, 0) << step;
    const auto batches = GridBatches(signature, PricingOn(signature, grid), /*most=*/1000);
    EXPECT_GT(batches.size(), 10);
    for (const std::vector<Lengths>& batch : batches) {
      for (const Lengths& row : batch) EXPECT_TRUE(row[0] % 7 == 0 && row[0] > 0) << row[0];
    }
  }
}

TEST(SamplesTest, AnExampleIsNotCutAlongALengthThatItIndexes) {
  const Signature signature =
      Must(Signature::Create({.inputs = {Floats("x", "(b, l_n, m_c)"),
                                         {.name = "at",
                                          .dtype = DType::kInt64,
                                          .shape = "(b, l_e)",
                                          .range = Range{0, 99},
                                          .below = "l_n"}},
                              .lengths = {{.name = "l_n", .max = 9}, {.name = "l_e", .max = 9}}}));
  std::vector<OwnedItem> examples;
  examples.push_back(
      Must(OwnedItem::Create(signature, {{"x", Tensor({4, 1}, Counting(4))},
                                         {"at", Tensor({2}, {3, 0}, DType::kInt64)}})));
  Samples samples = SamplesOf(signature, examples);
  EXPECT_THAT(Must(samples.Make({1, 1}, /*seed=*/0))->lengths, ElementsAre(4, 1));
}

TEST(SamplesTest, AShrunkRowStaysInItsRange) {
  const auto shrunk = [](Range range) {
    AnnotationSpec spec = ProbedSignature().spec;
    spec.inputs[0].range = range;
    const Signature signature = Must(Signature::Create(spec));
    Samples samples = SamplesOf(signature);
    return Values(samples.Shrink(*Must(samples.Make({32}, /*seed=*/0)), 1e-5)->inputs[0]);
  };
  EXPECT_THAT(shrunk({-1, 1}), Each(AllOf(Ge(-1e-5), Le(1e-5))));
  EXPECT_THAT(shrunk({0.25, 9}), Each(AllOf(Ge(0.25), Le(0.5))));
  EXPECT_THAT(shrunk({-9, -0.25}), Each(AllOf(Ge(-0.5), Le(-0.25))));
}

}  // namespace
}  // namespace lengthwise
