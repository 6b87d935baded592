#include "core/rows/items.h"

#include "core/rows/owned_item.h"
#include "core/rows/stack.h"
#include "tests/core/fixtures.h"

namespace lengthwise {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;

// A model whose only output is its first input.
class ItemsTest : public testing::Test {
 protected:
  absl::Status Send(NamedTensors tensors) {
    signature_ = Must(Signature::Create(spec));
    tensors_ = std::move(tensors);
    absl::StatusOr<Stack> made = Stack::Unstack(AsSent(tensors_), items.emplace(signature_));
    if (!made.ok()) return made.status();
    stack_ = *std::move(made);
    return absl::OkStatus();
  }

  HostTensor Echo() const {
    RowOutputs outputs(items->rows().size(), 1);
    for (size_t row = 0; row < outputs.rows(); ++row)
      outputs[row][0] = items->rows()[row].inputs[0];
    std::vector<HostTensor> each;
    for (size_t item = 0, row = 0; item < items->size(); row += items->RowsOf(item++).size()) {
      each.push_back(Must(items->Output(item, 0, outputs, row)));
    }
    HostTensor echo = Must(stack_->Restack(0, each));
    EXPECT_EQ(stack_->ExpectedBytes(0), echo.bytes.size());
    return echo;
  }

  std::vector<double> RowValues(size_t row, size_t input = 0) const {
    return Values(items->rows()[row].inputs[input]);
  }

  static HostTensor Mask(const Dims& dims, const std::vector<double>& values) {
    return Tensor(dims, values, DType::kInt64);
  }

  // NOLINTBEGIN(readability-identifier-naming): the tests' own knobs.
  AnnotationSpec spec{
      .inputs = {Floats("x", "(b, l_n)"), Derived("mask", Derive::kMask, "(b, l_n)")},
      .outputs = {Floats("y", "(b, l_n)")},
      .lengths = {{.name = "l_n", .max = 5}}};
  std::optional<Items> items;
  // NOLINTEND(readability-identifier-naming)

 private:
  Signature signature_;
  NamedTensors tensors_;
  std::optional<Stack> stack_;
};

TEST_F(ItemsTest, TheReplyHasABatchAxisOnlyIfTheRequestDid) {
  ASSERT_THAT(Send({{"x", Tensor({2}, {7, 8})}}), IsOk());
  EXPECT_THAT(Echo().dims, ElementsAre(2));
  ASSERT_THAT(Send({{"x", Tensor({1, 2}, {7, 8})}}), IsOk());
  EXPECT_THAT(Echo().dims, ElementsAre(1, 2));
}

TEST_F(ItemsTest, NamesWhatIsAllowedAndWhatCame) {
  spec.inputs[0].range = {.min = 0, .max = 9};
  EXPECT_THAT(Send({}), IsInvalid("input 'x': is missing"));
  EXPECT_THAT(Send({{"masks", Mask({1}, {1})}}), IsInvalid("did you mean 'mask'"));
  EXPECT_THAT(Send({{"x", Mask({1}, {1})}}), IsInvalid("must be FP32 (float32), got INT64"));
  EXPECT_THAT(Send({{"x", Tensor({1, 1, 1}, {1})}}), IsInvalid("got [1, 1, 1]"));
  EXPECT_THAT(Send({{"x", Tensor({6}, Counting(6))}}), IsInvalid("at most 5, got 6"));
  EXPECT_THAT(Send({{"x", Tensor({1, 0}, {})}}), IsInvalid("at least 1, got 0"));
  EXPECT_THAT(Send({{"x", Tensor({0, 2}, {})}}), IsInvalid("at least one row"));
  EXPECT_THAT(Send({{"x", Tensor({2, 1}, {1, 10})}}),
              IsInvalid("row 1: input 'x': values must be from 0 to 9, got 10"));
  EXPECT_THAT(Send({{"x", Tensor({1}, {NAN})}}), IsInvalid("got nan"));
  EXPECT_THAT(Send({{"x", {.dims = {2}, .bytes = "abcd"}}}), IsInvalid("takes 8 bytes, got 4"));
  EXPECT_THAT(Send({{"x", {.dims = {1L << 62, 4}}}}), IsInvalid("at most 2147483648 elements"));
  EXPECT_THAT(Send({{"x", Tensor({2}, {1, 2})}, {"mask", Mask({3}, {1, 1, 1})}}),
              IsInvalid("must have size 2 as in input 'x', got 3"));
}

TEST_F(ItemsTest, AMasksPaddingIsStrippedAndPutBack) {
  spec.inputs[0].range = {.min = 0, .max = 9};
  ASSERT_THAT(Send({{"x", Tensor({2, 4}, {1, 2, -1, -1, -1, 3, 4, 5})},
                    {"mask", Mask({2, 4}, {1, 1, 0, 0, 0, 1, 1, 1})}}),
              IsOk());
  EXPECT_THAT(RowValues(0), ElementsAre(1, 2));
  EXPECT_THAT(RowValues(1), ElementsAre(3, 4, 5));
  EXPECT_THAT(Values(Echo()), ElementsAre(1, 2, 0, 0, 0, 3, 4, 5));
}

TEST_F(ItemsTest, AMaskMustBeOneRunOfOnes) {
  const HostTensor x = Tensor({3}, {1, 2, 3});
  EXPECT_THAT(Send({{"x", x}, {"mask", Mask({3}, {1, 0, 1})}}), IsInvalid("one run of ones"));
  EXPECT_THAT(Send({{"x", x}, {"mask", Mask({3}, {1, 2, 0})}}), IsInvalid("only 0 and 1, got 2"));
  EXPECT_THAT(Send({{"x", x}, {"mask", Mask({3}, {0, 0, 0})}}), IsInvalid("at least 1, got 0"));
}

TEST_F(ItemsTest, OverflowKeepsTheChosenCells) {
  const auto kept = [&](Overflow overflow, std::optional<KeepEnds> ends) {
    spec.lengths[0].overflow = overflow;
    spec.lengths[0].keep_ends = ends;
    EXPECT_THAT(Send({{"x", Tensor({9}, Counting(9))}}), IsOk());
    EXPECT_TRUE(items->truncated());
    return Values(Echo());
  };
  EXPECT_THAT(kept(Overflow::kKeepHead, {}), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_THAT(kept(Overflow::kKeepTail, {}), ElementsAre(5, 6, 7, 8, 9));
  EXPECT_THAT(kept(Overflow::kKeepHead, KeepEnds{1, 1}), ElementsAre(1, 2, 3, 4, 9));
  EXPECT_THAT(kept(Overflow::kKeepTail, KeepEnds{2, 1}), ElementsAre(1, 2, 7, 8, 9));
  ASSERT_THAT(Send({{"x", Tensor({5}, Counting(5))}}), IsOk());
  EXPECT_FALSE(items->truncated());
}

TEST_F(ItemsTest, WindowsAreJoinedInTheMiddleOfEachOverlap) {
  spec.lengths[0].overflow = Overflow::kWindows;
  spec.lengths[0].window = {.overlap = 2, .max_total = 11};
  ASSERT_THAT(Send({{"x", Tensor({11}, Counting(11))}}), IsOk());
  ASSERT_EQ(items->rows().size(), 3);
  EXPECT_THAT(RowValues(1), ElementsAre(4, 5, 6, 7, 8));
  EXPECT_THAT(Values(Echo()), ElementsAreArray(Counting(11)));

  const std::vector<HostTensor> marks = {Tensor({5}, {1, 1, 1, 1, 1}), Tensor({5}, {2, 2, 2, 2, 2}),
                                         Tensor({5}, {3, 3, 3, 3, 3})};
  RowOutputs outputs(3, 1);
  for (size_t row = 0; row < 3; ++row) outputs[row][0] = ViewOf(marks[row]);
  EXPECT_THAT(Values(Must(items->Output(0, 0, outputs, 0))),
              ElementsAre(1, 1, 1, 1, 2, 2, 2, 3, 3, 3, 3));
  EXPECT_THAT(Send({{"x", Tensor({12}, Counting(12))}}), IsInvalid("at most 11, got 12"));
}

TEST_F(ItemsTest, EachItemOfAListHasItsOwnLength) {
  const Signature signature = Must(Signature::Create(spec));
  const NamedTensors three = {{"x", Tensor({3}, {1, 2, 3})}};
  const NamedTensors one = {{"x", Tensor({1}, {4})}};
  Items list(signature);
  ASSERT_THAT(list.Add(AsSent(three)), IsOk());
  ASSERT_THAT(list.Add(AsSent(one)), IsOk());
  EXPECT_THAT(Values(list.RowsOf(0).front().inputs[0]), ElementsAre(1, 2, 3));
  EXPECT_THAT(Values(list.RowsOf(1).front().inputs[0]), ElementsAre(4));
}

TEST_F(ItemsTest, ADefaultFillsItsShape) {
  spec.inputs[1] = {.name = "kind", .shape = "(b, l_n, 2)", .default_value = 4};
  ASSERT_THAT(Send({{"x", Tensor({2}, {1, 2})}}), IsOk());
  EXPECT_THAT(RowValues(0, 1), ElementsAre(4, 4, 4, 4));
}

TEST_F(ItemsTest, KeysDifferJustWhenRowsCannotShareABatch) {
  spec.inputs = {Floats("x", "(b, l_n, m_h)"), {.name = "heat", .shape = "()", .default_value = 1}};
  const auto key = [&](int64_t length, int64_t width, std::optional<double> heat) {
    NamedTensors tensors = {{"x", Tensor({length, width}, Counting(length * width))}};
    if (heat) tensors.push_back({"heat", Tensor({1}, {*heat})});
    EXPECT_THAT(Send(tensors), IsOk());
    return items->rows()[0].key.hash();
  };
  EXPECT_EQ(key(2, 3, {}), key(4, 3, 1));
  EXPECT_NE(key(2, 3, {}), key(2, 4, {}));
  EXPECT_NE(key(2, 3, {}), key(2, 3, 0.5));
}

TEST_F(ItemsTest, RefusesARowTooShortForAFormula) {
  spec.outputs[0].shape = "(b, l_out)";
  spec.lengths.push_back({.name = "l_out", .formula = "l_n - 3"});
  EXPECT_THAT(Send({{"x", Tensor({3}, Counting(3))}}), IsOk());
  EXPECT_THAT(Send({{"x", Tensor({2}, Counting(2))}}), IsInvalid("l_out = 'l_n - 3' gives -1"));
}

}  // namespace
}  // namespace lengthwise
