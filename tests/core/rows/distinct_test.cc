#include "core/rows/distinct.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>
#include <set>

#include "core/padding/collation.h"
#include "core/rows/owned_item.h"
#include "tests/core/fixtures.h"

namespace lengthwise {
namespace {

using testing::ElementsAre;
using Cells = std::vector<double>;

// The rows of a packed model, which has two inputs along the length, one for the row and one for
// the batch.
class DistinctRowsTest : public testing::Test {
 protected:
  struct Others {
    std::optional<Cells> kinds;
    double gain = 1;
    double temperature = 1;
  };

  void Add(const Cells& x, const Others& others) {
    NamedTensors tensors = {{"x", Tensor({std::ssize(x)}, x)},
                            {"gain", Tensor({}, {others.gain})},
                            {"temperature", Tensor({}, {others.temperature})}};
    if (others.kinds)
      tensors.push_back({"kinds", Tensor({std::ssize(x)}, *others.kinds, DType::kFloat16)});
    rows_.push_back(items_.emplace_back(Must(OwnedItem::Create(signature_, tensors))).first_row());
  }

  void Add(const std::vector<Cells>& rows) {
    for (const Cells& x : rows) Add(x, {});
  }

  // What would run. Every row that was given must get an equal row's answer.
  std::vector<Cells> Run(bool links_prefixes) {
    const std::span<const Row> rows = distinct_.emplace(signature_, rows_, links_prefixes).rows();
    RowOutputs echo(rows.size(), 1);
    std::vector<Cells> run;
    for (const Row& row : rows) {
      echo[run.size()][0] = row.inputs[0];
      run.push_back(Values(row.inputs[0]));
    }
    const RowOutputs spread = distinct_->Spread(echo);
    EXPECT_EQ(spread.rows(), rows_.size());
    for (size_t row = 0; row < rows_.size(); ++row)
      EXPECT_EQ(ToHostTensor(spread[row][0]).bytes, ToHostTensor(rows_[row].inputs[0]).bytes);
    return run;
  }

  // The input with `derive: shared`, for a batch of these of the rows that run.
  Cells Shared(const std::vector<size_t>& places, int64_t spare_rows = 0) const {
    std::vector<const Row*> batch;
    batch.reserve(places.size());
    for (const size_t place : places) batch.push_back(&distinct_->rows()[place]);
    ShapeGrid grid = ShapeGrid::Exact(signature_);
    grid.least_slots = std::ssize(places) + spare_rows;
    const Collation collation(signature_, grid, batch);
    HostTensor shared = MakeHostTensor(DType::kInt64, DimsOf(collation.InputForm(4)));
    ABSL_CHECK_OK(collation.Collate(4, MutableViewOf(shared)));
    return Values(shared);
  }

  const DistinctRows& distinct() const { return *distinct_; }

 private:
  const Signature signature_ = Must(Signature::Create(
      {.inputs =
           {Floats("x", "(b, l_n)"),
            {.name = "kinds", .dtype = DType::kFloat16, .shape = "(b, l_n)", .default_value = 0},
            Floats("gain", "(b)"),
            Floats("temperature", "()"),
            Derived("shared", Derive::kShared)},
       .outputs = {Floats("y", "(b, l_n)")},
       .lengths = {{.name = "l_n", .max = 64}},
       .layout = Layout::kPacked}));
  std::deque<OwnedItem> items_;
  std::vector<Row> rows_;
  std::optional<DistinctRows> distinct_;
};

TEST_F(DistinctRowsTest, EqualRowsRunOnceInTheOrderOfTheFirstOfThem) {
  Add({{3, 4}, {1}, {3, 4}, {3, 4, 5}, {1}, {3, 4}});
  EXPECT_THAT(Run(/*links_prefixes=*/false), ElementsAre(Cells{3, 4}, Cells{1}, Cells{3, 4, 5}));
  EXPECT_THAT(Shared({0, 2}), ElementsAre(0, 0));
}

TEST_F(DistinctRowsTest, RowsAreEqualOnlyIfEveryInputHasTheSameBits) {
  Add({{0, 1}, {-0.0, 1}, {NAN, 1}, {NAN, 1}});
  Add({0, 1}, {.kinds = Cells{0, 1}});
  Add({0, 1}, {.kinds = Cells{0, 1}});
  Add({0, 1}, {.gain = 2});
  Add({0, 1}, {.temperature = 2});
  EXPECT_EQ(Run(/*links_prefixes=*/false).size(), 6);
  EXPECT_EQ(Run(/*links_prefixes=*/true).size(), 6);
}

TEST_F(DistinctRowsTest, ARowSharesOnlyWithTheOneThatItFollows) {
  Add({{2, 2, 8}, {8}, {2, 2, 2, 2}, {2, 2}, {2, 2, 8}});
  ASSERT_THAT(Run(/*links_prefixes=*/true),
              ElementsAre(Cells{2, 2}, Cells{2, 2, 2, 2}, Cells{2, 2, 8}, Cells{8}));
  EXPECT_THAT(Shared({0, 1, 2, 3}), ElementsAre(0, 2, 2, 0));
  EXPECT_THAT(Shared({1, 2}, /*spare_rows=*/2), ElementsAre(0, 2, 0, 0));
  EXPECT_THAT(Shared({0, 2}), ElementsAre(0, 0));
}

TEST_F(DistinctRowsTest, APrefixEndsWhereAnyInputDiffers) {
  Add({1, 1, 1}, {.kinds = Cells{0, 0, 0}});
  Add({1, 1, 1}, {.kinds = Cells{0, 2, 0}});
  Run(/*links_prefixes=*/true);
  EXPECT_THAT(Shared({0, 1}), ElementsAre(0, 1));
}

TEST_F(DistinctRowsTest, RowsWithOtherValuesOfTheirOwnShareNothing) {
  Add({1, 1}, {});
  Add({1, 1}, {.gain = 2});
  Add({1, 1}, {.temperature = 2});
  Run(/*links_prefixes=*/true);
  for (const Row& row : distinct().rows()) EXPECT_EQ(row.shared, 0);
}

TEST_F(DistinctRowsTest, LessThanAnEighthOfARowIsNotWorthSharing) {
  Add({{2}, {2, 2, 2, 2, 2, 2, 2, 2}, {2, 8, 8, 8, 8, 8, 8, 8, 8}});
  Run(/*links_prefixes=*/true);
  EXPECT_THAT(Shared({0, 1, 2}), ElementsAre(0, 1, 0));
}

TEST_F(DistinctRowsTest, EachPrefixOfShortRowsIsComputedExactlyOnce) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  std::set<Cells> prefixes;
  for (int row = 0; row < 200; ++row) {
    Cells x;
    for (size_t length = 1 + random() % 8; x.size() < length; prefixes.insert(x))
      x.push_back(0.1F * static_cast<float>(random() % 3));
    Add(x, {});
  }
  const std::vector<Cells> run = Run(/*links_prefixes=*/true);
  int64_t computed = 0;
  for (size_t place = 0; place < run.size(); ++place) {
    const int64_t shared = distinct().rows()[place].shared;
    computed += std::ssize(run[place]) - shared;
    if (shared == 0) continue;
    EXPECT_TRUE(std::ranges::equal(std::span(run[place]).first(shared),
                                   std::span(run[place - 1]).first(shared)));
  }
  EXPECT_EQ(computed, prefixes.size());
}

TEST(SharedInputTest, NeedsAPackedLayout) {
  const absl::StatusOr<Signature> signature =
      Signature::Create({.inputs = {Floats("x", "(b, l_n)"), Derived("shared", Derive::kShared)},
                         .outputs = {Floats("y", "(b)")}});
  EXPECT_THAT(signature.status().message(), testing::HasSubstr("shared goes with layout: packed"));
}

}  // namespace
}  // namespace lengthwise
