// Products of balanced weights, on the inputs and weights that strain their scaling.
#include <algorithm>
#include <cmath>

#include "core/kernels/balanced_matrix.h"
#include "tests/core/kernels/builds.h"
#include "tests/core/kernels/layer.h"
#include "tests/core/kernels/numbers.h"

namespace lengthwise::kernels {
namespace {

constexpr Arithmetic kBalanced[] = {kPairedFloat32, kInt16, kPairedInt16};
constexpr int kInputs = 301;
constexpr int kOutputs = 37;

Values SomeWeights() { return Normal(kOutputs * kInputs, 1, 0.06F); }

// Each row is judged by its own size.
void ExpectEachRow(const Kernels& kernels, const Values& weights, const Values& input) {
  for (const Arithmetic arithmetic : kBalanced) {
    const TestLayer layer(arithmetic, weights, Values(kOutputs));
    const Values actual = Linear(kernels, layer, input);
    const Exact exact = layer.Apply(input);
    for (int64_t first = 0; first < std::ssize(exact); first += kOutputs) {
      EXPECT_TRUE(Within(Slice(actual, first, kOutputs), Slice(exact, first, kOutputs), arithmetic))
          << "row " << first / kOutputs;
    }
  }
}

using BalanceTest = BuildTest;
LENGTHWISE_TEST_EACH_BUILD(BalanceTest);

TEST_P(BalanceTest, ScalesEachRowByItselfEvenOneOfZeros) {
  const float scales[] = {0, 1e-30F, 1e-20F, 1, 1e4F, 1e20F, 1e30F};
  Values input = Normal(std::size(scales) * kInputs, 0);
  for (size_t i = 0; i < input.size(); ++i) input[i] *= scales[i / kInputs];
  ExpectEachRow(kernels(), SomeWeights(), input);
}

TEST_P(BalanceTest, TakesOutliersAndInputsThatAreAllPositive) {
  Values input = Normal(4 * kInputs, 0);
  input[7] = 1e4F;
  input[kInputs + 300] = -3e7F;
  for (int i = 2 * kInputs; i < 3 * kInputs; ++i) input[i] = std::abs(input[i]);
  std::fill_n(&input[3 * kInputs], kInputs, 5);
  ExpectEachRow(kernels(), SomeWeights(), input);
}

TEST_P(BalanceTest, TakesInputsInUnitsOfTheirOwn) {
  Values weights = SomeWeights();
  Values input = Normal(5 * kInputs, 0);
  const auto unit = [](size_t i) { return std::pow(10.0F, static_cast<int>(i % kInputs % 9) - 4); };
  for (size_t i = 0; i < weights.size(); ++i) weights[i] /= unit(i);
  for (size_t i = 0; i < input.size(); ++i) input[i] *= unit(i);
  ExpectEachRow(kernels(), weights, input);
}

TEST_P(BalanceTest, DoesNotOverflowOnRowThatEqualsAnOutputsWeights) {
  for (const int depth : {2, 3, 512, 70'000}) {
    for (const Arithmetic arithmetic : {kInt16, kPairedInt16}) {
      const TestLayer layer(arithmetic, Values(depth, 3), {0});
      Values input(2 * depth, 1);
      std::fill_n(input.begin(), depth, -1);
      EXPECT_TRUE(Within(Linear(kernels(), layer, input), {-3.0 * depth, 3.0 * depth}, arithmetic));
    }
  }
}

TEST_P(BalanceTest, PairsChangeNoBitOfIntegers) {
  const Values input = Normal(11 * 2101, 0);
  EXPECT_TRUE(SameBits(Linear(kernels(), TestLayer::Random(kPairedInt16, 2101, 83), input),
                       Linear(kernels(), TestLayer::Random(kInt16, 2101, 83), input)));
}

TEST_P(BalanceTest, PairedFloatsKeepTheSignOfAnInfinity) {
  Values input = Normal(7 * kInputs, 0);
  input[2 * kInputs + 3] = kInf;
  input[5 * kInputs + 4] = -kInf;
  const TestLayer layer(kPairedFloat32, SomeWeights(), Normal(kOutputs, 2));
  EXPECT_TRUE(Within(Linear(kernels(), layer, input), layer.Apply(input), kPairedFloat32));
}

TEST(BalancedMatrixTest, RefusesWeightsThatAreSparseOrNotFinite) {
  const MatrixLayout layout(Precision::kFloat32, kOutputs, kInputs);
  EXPECT_TRUE(BalancedMatrix::Of(layout, SomeWeights().data()));
  for (const float odd : {kNan, kInf}) {
    Values weights = SomeWeights();
    weights[1000] = odd;
    EXPECT_FALSE(BalancedMatrix::Of(layout, weights.data()));
  }
  // A loud input that this output ignores would drown the quiet ones that it reads.
  Values weights = SomeWeights();
  std::fill_n(&weights[5 * kInputs], kInputs / 2, 0);
  EXPECT_FALSE(BalancedMatrix::Of(layout, weights.data()));
}

TEST(BalancedMatrixTest, RestoresFloatsToTheBit) {
  const MatrixLayout layout(Precision::kFloat32, 19, 2101);
  const Values weights = Normal(19 * 2101, 0);
  std::optional<BalancedMatrix> matrix = BalancedMatrix::Of(layout, weights.data());
  if (!matrix) FAIL();
  std::vector<uint32_t> words(layout.words());
  matrix->LayOut(weights.data(), words.data());
  for (int output = 0; output < 19; ++output) {
    Values row(2101);
    layout.LookUp(words.data(), output, row.data());
    matrix->Restore(output, row.data());
    EXPECT_TRUE(SameBits(row, Slice(weights, output * 2101, 2101)));
  }
}

}  // namespace
}  // namespace lengthwise::kernels
