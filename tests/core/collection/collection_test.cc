#include "lengthwise/collection.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "absl/strings/str_join.h"

#include "core/grouping/partition.h"
#include "tests/core/runtime/tensors.h"

namespace lengthwise {
namespace {

using testing::ElementsAre;
using testing::Pair;

// Items of the given lengths along l_n, that count up from 1.
DataCollection Ramps(const std::vector<int64_t>& lengths, const std::string& key = "",
                     const std::string& label = "L_n") {
  std::vector<TensorTree> items;
  items.reserve(lengths.size());
  for (const int64_t length : lengths) items.push_back({{key, Ramp(length)}});
  return Must(DataCollection::FromItems({{key, "(B, " + label + ")"}}, items));
}

std::vector<double> Content(const DataCollection& collection, size_t index,
                            const std::string& key = "") {
  return Flat(collection.contents().at(index).at(key));
}

class ParityGrouper final : public LengthGrouper {
 public:
  using LengthGrouper::LengthGrouper;

 private:
  absl::StatusOr<Partition> GroupByLength(std::span<const int64_t> lengths) const override {
    return GroupByKey(std::ssize(lengths), [&](int64_t item) { return lengths[item] % 2; });
  }
};

// A random tree of leaves with random axes, items, padders and a grouper for it.
class RandomCase {
 public:
  explicit RandomCase(uint32_t seed) : random_(seed), items_(1 + Below(7)) {
    std::vector<std::map<std::string, int64_t>> sizes(items_.size());
    for (auto& item : sizes)
      item = {{"L_a", 1 + Below(5)}, {"L_c", 1 + Below(4)}, {"M_k", 2}, {"3", 3}, {"1", 1}};
    for (const char* name : {"x", "tree.y", "tree.deep.z"}) {
      std::vector<std::string> axes = {"L_a"};
      for (int64_t more = Below(4); more > 0; --more)
        axes.push_back(std::next(sizes[0].begin(), Below(5))->first);
      std::ranges::shuffle(axes, random_);
      for (size_t i = 0; i < items_.size(); ++i) {
        std::vector<int64_t> dims(axes.size());
        std::ranges::transform(axes, dims.begin(),
                               [&](const std::string& axis) { return sizes[i][axis]; });
        items_[i][name] = Random(dims, random_());
      }
      options_.padders[name] = RandomPadder(axes);
      axes.insert(axes.begin() + Below(std::ssize(axes) + 1), "B");
      shapes_[name] = absl::StrJoin(axes, ", ");
    }
  }

  const std::vector<TensorTree>& items() const { return items_; }
  const ShapeTree& shapes() const { return shapes_; }
  const GroupOptions& options() const { return options_; }

  std::unique_ptr<Grouper> RandomGrouper() {
    switch (Below(5)) {
      case 0:
        return std::make_unique<SingleGrouper>();
      case 1:
        return std::make_unique<ThresholdGrouper>("L_a", std::vector{Below(3), 3 + Below(2)});
      case 2:
        return std::make_unique<ParityGrouper>("L_a");
      case 3:
        return std::make_unique<RunGrouper>(std::vector<int64_t>(items_.size(), 1));
      default:
        Partition partition = GroupByKey(std::ssize(items_), [&](int64_t) { return Below(3); });
        for (std::vector<int64_t>& group : partition) std::ranges::shuffle(group, random_);
        return std::make_unique<FixedGrouper>(partition);
    }
  }

 private:
  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }

  std::shared_ptr<const Padder> RandomPadder(const std::vector<std::string>& axes) {
    if (Below(3) == 0) return std::make_shared<ZeroPadder>();
    if (Below(2) == 0) return std::make_shared<ScalarPadder>(NAN);
    std::vector<int64_t> fixed;
    for (const std::string& axis : axes) {
      if (axis.size() == 1) fixed.push_back(std::stoi(axis));
    }
    return std::make_shared<CDimPadder>(Random(fixed, random_()));
  }

  std::mt19937 random_;
  std::vector<TensorTree> items_;
  ShapeTree shapes_;
  GroupOptions options_;
};

TEST(CollectionTest, UngroupUndoesGroup) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    RandomCase random(seed);
    const DataCollection grouped =
        Must(Must(DataCollection::FromItems(random.shapes(), random.items()))
                 .Group(*random.RandomGrouper(), random.options()));
    const std::vector<TensorTree> back =
        Must(Must(grouped.Regroup(*random.RandomGrouper())).Ungroup()).contents();
    ASSERT_EQ(back.size(), random.items().size());
    for (size_t i = 0; i < back.size(); ++i) {
      for (const auto& [name, tensor] : random.items()[i])
        ASSERT_TRUE(back[i].at(name).equal(tensor)) << "seed " << seed;
    }
  }
}

TEST(CollectionTest, ApplyingToBatchesEqualsEachItemAlone) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    RandomCase random(seed);
    const std::string shape = random.shapes().at("tree.y");
    const Shape axes = Must(ParseShape(shape));
    const int64_t batch_axis =
        std::ranges::find(axes, Axis::Kind::kBatch, &Axis::kind) - axes.begin();
    // Scales each cell by the sum of all its item's real cells, and moves the batch axis last.
    const auto scale = [&](const TensorList& in) {
      const at::Tensor x = in[0].masked_fill(in[1].eq(0), 0).movedim(batch_axis, -1);
      return TensorList{x.mul(x.reshape({-1, x.size(-1)}).sum(0))};
    };
    Shape moved = axes;
    std::rotate(moved.begin() + batch_axis, moved.begin() + batch_axis + 1, moved.end());
    const AnnotatedModule module =
        ModuleOf({.inputs = {Floats("in.y", shape), Derived("mask", Derive::kMask, shape)},
                  .outputs = {Floats("out", FormatShape(moved))},
                  .lengths = {{.name = "l_a",
                               .side = static_cast<Side>(seed % 2),
                               .pad_multiple = 1 + seed % 3}}},
                 scale);
    const DataCollection grouped =
        Must(Must(DataCollection::FromItems(random.shapes(), random.items()))
                 .Group(*random.RandomGrouper(), random.options()));
    const std::vector<TensorTree> results =
        Must(Must(grouped.Apply(module, {{"tree", "in"}})).Ungroup()).contents();
    for (size_t i = 0; i < results.size(); ++i) {
      const at::Tensor item = random.items()[i].at("tree.y");
      ASSERT_TRUE(Near(results[i].at("out"), item.mul(item.sum()), 1e-4)) << "seed " << seed;
    }
  }
}

TEST(CollectionTest, PaddersAreChosenPerLeafAndKept) {
  const DataCollection both =
      Must(DataCollection::Join({{"p", Ramps({1, 3, 2})}, {"q", Ramps({1, 3, 2})}}));
  const DataCollection grouped = Must(
      both.Group(RunGrouper({2, 1}), {.padders = {{"q", std::make_shared<ScalarPadder>(-1)}}}));
  EXPECT_THAT(Content(grouped, 0, "p"), ElementsAre(1, 0, 0, 1, 2, 3));
  EXPECT_THAT(Content(Must(grouped.Regroup(RunGrouper({1, 2}))), 1, "q"),
              ElementsAre(1, 2, 3, 1, 2, -1));
  EXPECT_THAT(
      both.Group(SingleGrouper(), {.padders = {{"q", std::make_shared<CDimPadder>(Ramp(2))}}}),
      IsInvalid("leaf 'q': pad must be a scalar or have the shape []"));
  EXPECT_THAT(both.Group(SingleGrouper(), {.padders = {{"r", std::make_shared<ZeroPadder>()}}}),
              IsInvalid("no leaf 'r'"));
}

TEST(CollectionTest, ForgettingTheOrderRenumbersTheItems) {
  const DataCollection grouped =
      Must(Ramps({3, 1, 2}).Group(ThresholdGrouper("L_n", {2}), {.keep_order = false}));
  EXPECT_EQ(grouped.partition(), (Partition{{0, 1}, {2}}));
  EXPECT_THAT(Must(grouped.Ungroup()).lengths().Column("l_n"), IsOkAndHolds(ElementsAre(1, 2, 3)));
}

TEST(CollectionTest, MasksAndBatchesCanBeViewedAsItems) {
  const DataCollection grouped =
      Must(Must(DataCollection::Join({{"p", Ramps({1, 2})}, {"q", Ramps({2, 1}, "", "L_k")}}))
               .Group(SingleGrouper()));
  EXPECT_THAT(Content(Must(grouped.Masks()), 0, "q"), ElementsAre(1, 1, 1, 0));
  const DataCollection pairs = Must(Must(grouped.Mask({"L_n", "L_k"})).BatchesAsItems());
  EXPECT_FALSE(pairs.grouped());
  EXPECT_THAT(pairs.shapes(), ElementsAre(Pair("", "(b, l_rows, l_n, l_k)")));
  EXPECT_THAT(Content(pairs, 0), ElementsAre(1, 1, 0, 0, 1, 0, 1, 0));
  EXPECT_THAT(grouped.Mask({"L_z"}), IsInvalid("no length 'L_z'"));
}

TEST(CollectionTest, KeysCanBeSelectedAssignedAndJoined) {
  const DataCollection tree =
      Must(DataCollection::Join({{"a", Ramps({1, 2}, "x")}, {"ab", Ramps({3, 1}, "", "L_k")}}));
  EXPECT_THAT(Must(tree.Select("a")).shapes(), ElementsAre(Pair("x", "(b, l_n)")));
  const DataCollection replaced = Must(tree.Assign("a", Ramps({4, 4}, "y")));
  EXPECT_THAT(replaced.shapes(), ElementsAre(Pair("a.y", "(b, l_n)"), Pair("ab", "(b, l_k)")));
  EXPECT_THAT(Content(Must(replaced.To(c10::kCPU)), 1, "a.y"), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(tree.Assign("c", Ramps({1, 5})),
              IsInvalid("item 1 has l_n = 5 in the part 'c', but 2"));
  EXPECT_THAT(tree.Assign("c", Ramps({1})), IsInvalid("has 1 items"));
  EXPECT_THAT(tree.Assign("c", Must(Ramps({1, 2}).Group(SingleGrouper()))),
              IsInvalid("not grouped as the others"));
  EXPECT_THAT(tree.Select("abc"), IsInvalid("did you mean 'ab'"));
  EXPECT_THAT(tree.Ungroup(), Fails(absl::StatusCode::kFailedPrecondition, "call Group first"));
}

TEST(CollectionTest, ReadyBatchesAreCutByTheGivenLengths) {
  const std::vector<TensorTree> batches = {{{"", Ramp(6).view({2, 3})}},
                                           {{"", Ramp(2).view({1, 2})}}};
  const auto build = [&](const std::vector<int64_t>& lengths) {
    LengthTable table({"L_n"});
    for (const int64_t length : lengths) table.Add({&length, 1});
    return DataCollection::FromBatches({{"", "(B, L_n)"}}, batches, table);
  };
  EXPECT_THAT(Content(Must(Must(build({1, 2, 2})).Ungroup()), 1), ElementsAre(4, 5));
  EXPECT_THAT(build({1, 2, 3}), IsInvalid("item 2: l_n must be from 0 to its batch's 2, got 3"));
  EXPECT_THAT(build({1, 2}), IsInvalid("3 items, but 2 lengths"));
}

TEST(CollectionTest, NothingIsCroppedOrPaddedByGuesswork) {
  const ShapeTree shapes = {{"x", "(B, L_n, M_h, 2)"}, {"y", "(B, L_n)"}};
  const auto from = [&](c10::IntArrayRef x, int64_t y) {
    return DataCollection::FromItems(shapes, {{{"x", Random({3, 4, 2}, 0)}, {"y", Ramp(3)}},
                                              {{"x", Random(x, 0)}, {"y", Ramp(y)}}});
  };
  EXPECT_THAT(from({5, 4, 3}, 5), IsInvalid("item 1: leaf 'x': axis 2 must have size 2, got 3"));
  EXPECT_THAT(from({5, 4}, 5), IsInvalid("expected the axes (l_n, m_h, 2), got 2"));
  EXPECT_THAT(from({5, 4, 2}, 6),
              IsInvalid("leaf 'y': axis 0 (l_n) must have size 5 as in leaf 'x', got 6"));
  const DataCollection widths = Must(from({5, 7, 2}, 5));
  EXPECT_THAT(widths.Group(SingleGrouper()), IsInvalid("item 1 cannot share a batch with item 0"));
  EXPECT_THAT(widths.Group(RunGrouper({1, 1})), IsOk());
}

TEST(CollectionTest, AModuleThatHalvesALengthCanBeAppliedTwice) {
  const AnnotatedModule halve = ModuleOf(
      {.inputs = {Floats("x", "(b, l_in)")},
       .outputs = {Floats("x", "(b, l_out)")},
       .lengths = {{.name = "l_in", .max = 9}, {.name = "l_out", .formula = "(l_in + 1) // 2"}}},
      [](const TensorList& in) { return TensorList{in[0].slice(1, 0, {}, 2).add(10)}; });
  const DataCollection twice =
      Must(Must(Must(Ramps({9, 2}).Group(SingleGrouper())).Apply(halve)).Apply(halve));
  EXPECT_THAT(Content(twice, 0, "x"), ElementsAre(21, 25, 29, 21, 0, 0));
  EXPECT_THAT(Must(Ramps({10}).Group(SingleGrouper())).Apply(halve),
              IsInvalid("at most 9, got 10"));
}

}  // namespace
}  // namespace lengthwise
