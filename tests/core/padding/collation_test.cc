#include "core/padding/collation.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>

#include "core/rows/owned_item.h"
#include "tests/core/fixtures.h"

namespace lengthwise {
namespace {

using testing::ElementsAre;

// Rows that count up from 1, 101, 201 and so on.
class Batch {
 public:
  Batch(AnnotationSpec spec, const std::vector<Dims>& items,
        const std::function<void(ShapeGrid&)>& coarsen = {})
      : signature_(Must(Signature::Create(std::move(spec)))) {
    for (const Dims& dims : items) {
      const HostTensor x = Tensor(
          dims, Counting(*CountElements(dims), 100.0 * static_cast<double>(rows_.size()) + 1));
      rows_.push_back(
          &items_.emplace_back(Must(OwnedItem::Create(signature_, {{"x", x}}))).first_row());
    }
    ShapeGrid grid = ShapeGrid::Exact(signature_);
    if (coarsen) coarsen(grid);
    collation_.emplace(signature_, grid, rows_);
  }

  // Into a dirty buffer, as a reused one is.
  HostTensor Collate(size_t input) const {
    HostTensor batch =
        MakeHostTensor(signature_.inputs[input].spec.dtype, DimsOf(collation_->InputForm(input)));
    std::ranges::fill(batch.bytes, '\x7f');
    ABSL_CHECK_OK(collation_->Collate(input, MutableViewOf(batch)));
    return batch;
  }

  absl::StatusOr<RowOutputs> Split(std::vector<HostTensor> outputs) {
    outputs_ = std::move(outputs);
    std::vector<View> views(outputs_.size());
    std::ranges::transform(outputs_, views.begin(),
                           [](const HostTensor& output) { return ViewOf(output); });
    return collation_->Split(views);
  }

  const Row& row(size_t index) const { return *rows_[index]; }

 private:
  Signature signature_;
  std::deque<OwnedItem> items_;
  std::vector<const Row*> rows_;
  std::optional<Collation> collation_;
  std::vector<HostTensor> outputs_;
};

AnnotationSpec Sequence() {
  return {.inputs = {Floats("x", "(b, l_n)"), Derived("mask", Derive::kMask, "(b, l_n)"),
                     Derived("positions", Derive::kPositions, "(b, l_n)"),
                     Derived("lengths", Derive::kLengths), Derived("offsets", Derive::kOffsets)},
          .outputs = {Floats("y", "(b, l_n)")},
          .lengths = {{.name = "l_n"}}};
}

TEST(CollateTest, PadsBeforeWhenAskedAndCountsPositionsOverRealCells) {
  AnnotationSpec spec = Sequence();
  spec.inputs[0].pad = {.values = {-1}};
  spec.lengths[0] = {.name = "l_n", .side = Side::kPre, .pad_multiple = 4};
  const Batch batch(spec, {{1}, {3}});
  EXPECT_THAT(Values(batch.Collate(0)), ElementsAre(-1, -1, -1, 1, -1, 101, 102, 103));
  EXPECT_THAT(Values(batch.Collate(1)), ElementsAre(0, 0, 0, 1, 0, 1, 1, 1));
  EXPECT_THAT(Values(batch.Collate(2)), ElementsAre(0, 0, 0, 0, 0, 0, 1, 2));
  EXPECT_THAT(Values(batch.Collate(3)), ElementsAre(1, 3));
}

TEST(CollateTest, FillerRowsAreValidCopies) {
  const Batch batch(Sequence(), {{1}, {2}}, [](ShapeGrid& grid) { grid.row_steps = {3}; });
  EXPECT_THAT(Values(batch.Collate(0)), ElementsAre(1, 0, 101, 102, 1, 0));
  EXPECT_THAT(Values(batch.Collate(1)), ElementsAre(1, 0, 1, 1, 1, 0));
  EXPECT_THAT(Values(batch.Collate(3)), ElementsAre(1, 2, 1));
}

TEST(CollateTest, ACellIsPaddingWhenAnyLengthIsOutOfRange) {
  AnnotationSpec spec{
      .inputs = {Floats("x", "(l_h, 2, b, l_w)"), Derived("mask", Derive::kMask, "(b, l_h, l_w)")}};
  spec.inputs[0].pad = {.dims = {2}, .values = {-1, -2}};
  const Batch batch(spec, {{1, 2, 2}, {2, 2, 1}});
  EXPECT_THAT(Values(batch.Collate(0)),
              ElementsAre(1, 2, 101, -1, 3, 4, 102, -2, -1, -1, 103, -1, -2, -2, 104, -2));
  EXPECT_THAT(Values(batch.Collate(1)), ElementsAre(1, 1, 0, 0, 1, 0, 1, 0));
}

AnnotationSpec WithOtherMasks(const std::string& shape, DType additive = DType::kFloat32) {
  return {
      .inputs = {
          Floats("x", shape),
          Derived("padding", Derive::kPaddingMask, shape),
          {.name = "bias", .dtype = additive, .shape = shape, .derive = Derive::kAdditiveMask}}};
}

TEST(CollateTest, TheOtherMasksMarkWhatIsPaddingAlongAnyLength) {
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16, DType::kFloat32, DType::kFloat64}) {
    const Batch batch(WithOtherMasks("(b, l_h, l_w)", dtype), {{1, 2}, {2, 1}});
    EXPECT_THAT(Values(batch.Collate(1)), ElementsAre(0, 0, 1, 1, 0, 1, 0, 1));
    EXPECT_THAT(Values(batch.Collate(2)),
                ElementsAre(0, 0, -INFINITY, -INFINITY, 0, -INFINITY, 0, -INFINITY));
  }
}

TEST(CollateTest, TheOtherMasksMarkOnlySpareCellsWhenPacked) {
  AnnotationSpec spec = WithOtherMasks("(b, l_n)");
  spec.layout = Layout::kPacked;
  const Batch spare(spec, {{1}, {2}},
                    [](ShapeGrid& grid) { grid.row_steps = {3}, grid.total_steps = {4}; });
  EXPECT_THAT(Values(spare.Collate(1)), ElementsAre(0, 0, 0, 1));
  EXPECT_THAT(Values(spare.Collate(2)), ElementsAre(0, 0, 0, -INFINITY));
  spec.layout = Layout::kPackedSteps;
  const Batch steps(spec, {{1}, {2}});
  EXPECT_THAT(Values(steps.Collate(1)), ElementsAre(0, 0, 0));
  EXPECT_THAT(Values(steps.Collate(2)), ElementsAre(0, 0, 0));
}

TEST(CollateTest, PackedSpareRowsHaveInputsAndTheirOutputsAreDropped) {
  AnnotationSpec spec = Sequence();
  spec.layout = Layout::kPacked;
  spec.inputs.push_back({.name = "each", .shape = "(b, 2)", .default_value = 7});
  spec.inputs.push_back({.name = "shared", .shape = "()", .default_value = 8});
  spec.outputs = {Floats("cells", "(b, l_n, 3)"), Floats("rows", "(b)")};
  Batch batch(spec, {{1}, {2}},
              [](ShapeGrid& grid) { grid.row_steps = {3}, grid.total_steps = {4}; });
  EXPECT_THAT(Values(batch.Collate(3)), ElementsAre(1, 2, 0));
  EXPECT_THAT(batch.Collate(5).dims, ElementsAre(3, 2));
  EXPECT_THAT(Values(batch.Collate(5)), testing::Each(7));
  EXPECT_THAT(Values(batch.Collate(6)), ElementsAre(8));
  const RowOutputs split =
      Must(batch.Split({Tensor({4, 3}, Counting(12)), Tensor({3}, Counting(3))}));
  ASSERT_EQ(split.rows(), 2);
  EXPECT_THAT(Values(split[0][0]), ElementsAre(1, 2, 3));
  EXPECT_THAT(Values(split[1][0]), ElementsAre(4, 5, 6, 7, 8, 9));
  EXPECT_THAT(Values(split[1][1]), ElementsAre(2));
}

TEST(CollateTest, PackedSpareRowsRepeatTheLastOffset) {
  AnnotationSpec spec = Sequence();
  spec.layout = Layout::kPacked;
  const Batch batch(spec, {{2}, {3}},
                    [](ShapeGrid& grid) { grid.row_steps = {4}, grid.total_steps = {7}; });
  EXPECT_THAT(Values(batch.Collate(0)), ElementsAre(1, 2, 101, 102, 103, 0, 0));
  EXPECT_THAT(Values(batch.Collate(1)), ElementsAre(1, 1, 1, 1, 1, 0, 0));
  EXPECT_THAT(Values(batch.Collate(2)), ElementsAre(0, 1, 0, 1, 2, 0, 0));
  EXPECT_THAT(Values(batch.Collate(4)), ElementsAre(0, 2, 5, 5, 5));
}

TEST(CollateTest, PackedStepsGoStepByStepWithTheLongestFirst) {
  AnnotationSpec spec = Sequence();
  spec.layout = Layout::kPackedSteps;
  spec.inputs[1] = Derived("batch_sizes", Derive::kBatchSizes);
  spec.outputs = {Floats("last", "(b)")};
  Batch batch(spec, {{1}, {3}, {2}});
  EXPECT_THAT(Values(batch.Collate(0)), ElementsAre(101, 201, 1, 102, 202, 103));
  EXPECT_THAT(Values(batch.Collate(1)), ElementsAre(3, 2, 1));
  EXPECT_THAT(Values(Must(batch.Split({Tensor({3}, {103, 202, 1})}))[1][0]), ElementsAre(103));
}

TEST(SplitTest, NewLengthsComeFromAFormulaOrAnOutput) {
  AnnotationSpec spec = Sequence();
  spec.outputs = {Floats("half", "(b, l_half)"),
                  Floats("some", "(l_some, b)"),
                  {.name = "count", .dtype = DType::kInt32, .shape = "(b)"}};
  spec.lengths = {{.name = "l_half", .formula = "l_n // 2"},
                  {.name = "l_some", .from_output = "count"}};
  Batch batch(spec, {{3}, {5}});
  const auto outputs = [](double count) {
    return std::vector{Tensor({2, 2}, {1, 2, 3, 4}), Tensor({2, 2}, {5, 6, 7, 8}),
                       Tensor({2}, {count, 0}, DType::kInt32)};
  };
  const RowOutputs split = Must(batch.Split(outputs(2)));
  EXPECT_THAT(Values(split[0][0]), ElementsAre(1));
  EXPECT_THAT(Values(split[1][0]), ElementsAre(3, 4));
  EXPECT_THAT(Values(split[0][1]), ElementsAre(5, 7));
  EXPECT_THAT(split[1][1].dims, ElementsAre(0));
  EXPECT_THAT(batch.Split(outputs(3)), Fails(absl::StatusCode::kInternal, "at least 3, got 2"));
  EXPECT_THAT(batch.Split(outputs(-1)), Fails(absl::StatusCode::kInternal, "impossible size -1"));
}

TEST(SplitTest, TakesANarrowOutputOnlyIfItCoversEveryRow) {
  AnnotationSpec spec = Sequence();
  spec.lengths[0].pad_to = 8;
  Batch batch(spec, {{3}, {5}});
  const auto split = [&](const Dims& dims, DType dtype = DType::kFloat32) {
    return batch.Split({Tensor(dims, Counting(*CountElements(dims)), dtype)});
  };
  const auto disagrees = [](const char* words) {
    return Fails(absl::StatusCode::kInternal, words);
  };
  EXPECT_THAT(Values(Must(split({2, 5}))[1][0]), ElementsAre(6, 7, 8, 9, 10));
  EXPECT_THAT(split({2, 4}), disagrees("output 'y': axis 1 (l_n) must have size 8, got 4"));
  EXPECT_THAT(split({2, 9}), disagrees("must have size 8, got 9"));
  EXPECT_THAT(split({1, 8}), disagrees("axis 0 (b) must have size 2"));
  EXPECT_THAT(split({8}), disagrees("(b, l_n)"));
  EXPECT_THAT(split({2, 8}, DType::kFloat64), disagrees("must be float32, got float64"));
  EXPECT_THAT(batch.Split({}), disagrees("expected 1 outputs, got 0"));
}

TEST(CollationTest, SplitUndoesCollateInEveryLayout) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
    AnnotationSpec spec{.lengths = {{.name = "l_a", .min = 0}},
                        .layout = static_cast<Layout>(seed % 3)};
    std::vector<std::string> axes = {"l_a", "2", "m_k"};
    if (spec.layout == Layout::kPadded) {
      axes.emplace_back(below(2) == 0 ? "l_a" : "l_b");
      std::ranges::shuffle(axes, random);
      spec.lengths[0].side = static_cast<Side>(below(2));
    }
    std::vector<Dims> items(1 + below(5));
    for (Dims& dims : items) {
      const std::map<std::string, int64_t> sizes = {
          {"l_a", below(5)}, {"l_b", 1 + below(3)}, {"2", 2}, {"m_k", 3}};
      for (const std::string& axis : axes) dims.push_back(sizes.at(axis));
    }
    axes.insert(axes.begin() + (spec.layout == Layout::kPadded ? below(5) : 0), "b");
    std::string shape;
    for (const std::string& axis : axes) shape += axis + ",";
    spec.inputs = {Floats("x", shape)};
    spec.outputs = {Floats("y", shape)};
    Batch batch(spec, items, [&](ShapeGrid& grid) {
      if (spec.layout == Layout::kPackedSteps || below(2) == 0) return;
      grid.row_steps = {2, 6};
      grid.lengths[0].steps = {3, 7};
      grid.total_steps = {9, 30};
    });
    const RowOutputs split = Must(batch.Split({batch.Collate(0)}));
    for (size_t row = 0; row < items.size(); ++row) {
      ASSERT_EQ(split[row][0].dims, items[row]) << "seed " << seed;
      ASSERT_EQ(Values(split[row][0]), Values(batch.row(row).inputs[0])) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace lengthwise
