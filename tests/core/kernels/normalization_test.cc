// Layer and RMS normalization, in every build.
#include <iterator>

#include "tests/core/kernels/builds.h"
#include "tests/core/kernels/numbers.h"

namespace lengthwise::kernels {
namespace {

Values Normalize(const Kernels& kernels, const Values& input, int64_t width, const Norm& norm,
                 Threads threads = {}) {
  Values output(input.size(), kUnwritten);
  kernels.normalize(
      {input.data(), width, nullptr, norm, output.data(), std::ssize(input) / width, width},
      threads);
  return output;
}

using NormalizationTest = BuildTest;
LENGTHWISE_TEST_EACH_BUILD(NormalizationTest);

TEST_P(NormalizationTest, TakesOddSizesWithOrWithoutWeightBiasAndCentring) {
  for (const int width : {1, 3, 16, 21, 47, 771}) {
    const Values weight = Normal(width, 1);
    const Values bias = Normal(width, 2);
    for (int kind = 0; kind < 8; ++kind) {
      const Norm norm = {kind & 1 ? weight.data() : nullptr, kind & 2 ? bias.data() : nullptr,
                         1e-3F, kind < 4};
      for (const int rows : {0, 1, 6}) {
        const Values input = Normal(rows * width, 0);
        const Exact exact = Normalized({input.begin(), input.end()}, width, norm);
        const Values actual = Normalize(kernels(), input, width, norm);
        EXPECT_TRUE(Near(actual, exact, 1e-6 * Largest(exact))) << width << " wide, kind " << kind;
        EXPECT_TRUE(SameBits(actual, Normalize(peer(), input, width, norm)));
      }
    }
  }
}

TEST_P(NormalizationTest, ReadsRowsThatLieApartAndAddsResidual) {
  const Norm norm = {.epsilon = 1e-5F, .centres = true};
  const Values spaced = Normal(6 * 50 + 21, 0);
  for (const Values& residual : {Values(), Normal(7 * 21, 1)}) {
    Values sums(7 * 21);
    for (int i = 0; i < 7 * 21; ++i)
      sums[i] = spaced[i / 21 * 50 + i % 21] + (residual.empty() ? 0 : residual[i]);
    Values output(7 * 21, kUnwritten);
    kernels().normalize({spaced.data(), 50, DataOrNull(residual), norm, output.data(), 7, 21}, {});
    EXPECT_TRUE(SameBits(output, Normalize(kernels(), sums, 21, norm)));
  }
}

TEST_P(NormalizationTest, WorksInPlace) {
  const Norm norm = {.epsilon = 1e-5F, .centres = true};
  const Values residual = Normal(7 * 21, 1);
  Values rows = Normal(7 * 21, 0);
  Values apart(rows.size());
  kernels().normalize({rows.data(), 21, residual.data(), norm, apart.data(), 7, 21}, {});
  kernels().normalize({rows.data(), 21, residual.data(), norm, rows.data(), 7, 21}, {});
  EXPECT_TRUE(SameBits(rows, apart));
}

TEST_P(NormalizationTest, TakesOutlierAndLargeMean) {
  const Norm norm = {.epsilon = 1e-5F, .centres = true};
  Values input = Normal(2 * 300, 0);
  input[7] = 1e6F;
  for (int i = 300; i < 600; ++i) input[i] += 1000;
  const Exact exact = Normalized({input.begin(), input.end()}, 300, norm);
  const Values actual = Normalize(kernels(), input, 300, norm);
  EXPECT_TRUE(Near(Slice(actual, 0, 300), Slice(exact, 0, 300), 0, 1e-6));
  // A few steps between floats near 1000.
  EXPECT_TRUE(Near(Slice(actual, 300, 300), Slice(exact, 300, 300), 3e-4));
}

TEST_P(NormalizationTest, GivesRowTheSameBitsBesideAnyNeighbourOnAnyThreads) {
  constexpr int kWidth = 1003;
  Values input = Normal(117 * kWidth, 0);
  for (int row = 0; row < 117; row += 2) input[row * kWidth] = kPoisons[row / 2 % 3];
  for (const bool centres : {true, false}) {
    const Norm norm = {.epsilon = 1e-5F, .centres = centres};
    Values alone;
    for (int row = 0; row < 117; ++row) {
      const Values own = Normalize(kernels(), Slice(input, row * kWidth, kWidth), kWidth, norm);
      alone.insert(alone.end(), own.begin(), own.end());
    }
    EXPECT_TRUE(SameBits(Slice(alone, 0, kWidth), Values(kWidth, kNan)));
    for (const Threads threads : SomeThreads())
      EXPECT_TRUE(SameBits(Normalize(kernels(), input, kWidth, norm, threads), alone))
          << threads.count;
  }
}

}  // namespace
}  // namespace lengthwise::kernels
