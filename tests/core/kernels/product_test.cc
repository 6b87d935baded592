// Linear layers and convolutions, in every build and precision.
#include <algorithm>
#include <cmath>
#include <utility>

#include "tests/core/kernels/builds.h"
#include "tests/core/kernels/layer.h"
#include "tests/core/kernels/numbers.h"

namespace lengthwise::kernels {
namespace {

constexpr Arithmetic kEveryArithmetic[] = {kFloat32,     kPairedFloat32, kInt16,
                                           kPairedInt16, kBfloat16,      kInt8};

using ProductTest = BuildTest;
LENGTHWISE_TEST_EACH_BUILD(ProductTest);

TEST_P(ProductTest, MultipliesLayersOfOddSizes) {
  for (const auto& [depth, width] : {std::pair(1, 1), {37, 19}, {64, 64}, {131, 113}, {2101, 35}}) {
    const Values input = Normal(259 * depth, 0);
    const Exact exact =
        Once({depth}, [&] { return TestLayer::Random(kFloat32, depth, width).Apply(input); });
    for (const Arithmetic arithmetic : kEveryArithmetic) {
      const TestLayer layer = TestLayer::Random(arithmetic, depth, width);
      for (const int rows : {0, 1, 2, 3, 4, 5, 6, 7, 17, 33, 259}) {
        EXPECT_TRUE(Within(Linear(kernels(), layer, Slice(input, 0, rows * depth)),
                           Slice(exact, 0, rows * width), arithmetic))
            << rows << " x " << depth << " x " << width;
      }
    }
  }
}

TEST_P(ProductTest, AddsResidualThenActivatesThenNormalizes) {
  const Values residual = Normal(13 * 83, 1);
  const Values weight = Normal(83, 2);
  const Values bias = Normal(83, 3);
  const Norm norm = {weight.data(), bias.data(), 1e-5F, true};
  for (const int depth : {45, 2101}) {
    const Values input = Normal(13 * depth, 0);
    const Exact sums = TestLayer::Random(kFloat32, depth, 83).Apply(input);
    for (const Arithmetic arithmetic : kEveryArithmetic) {
      const TestLayer layer = TestLayer::Random(arithmetic, depth, 83);
      for (const Activation activation : kEveryActivation) {
        SCOPED_TRACE(testing::Message()
                     << depth << " inputs, activation " << static_cast<int>(activation));
        Exact exact = sums;
        for (size_t i = 0; i < exact.size(); ++i)
          exact[i] = Activated(activation, exact[i] + residual[i]);
        // An activation with a ceiling keeps the sums' error, but not their size.
        const bool capped = activation == Activation::kTanh || activation == Activation::kSigmoid;
        Product job = {.residual = residual.data(), .activation = activation};
        EXPECT_TRUE(Within(Linear(kernels(), layer, input, job), exact, arithmetic,
                           Largest(capped ? sums : exact)));
        job.norm = &norm;
        EXPECT_TRUE(
            Within(Linear(kernels(), layer, input, job), Normalized(exact, 83, norm), arithmetic));
      }
    }
  }
}

TEST_P(ProductTest, GivesRowTheSameBitsBesideAnyNeighbourOnAnyThreads) {
  constexpr int kDepth = 131;
  constexpr int kWidth = 150;
  const Values affine = Normal(2 * kWidth, 1);
  const Norm norm = {affine.data(), affine.data() + kWidth, 1e-5F, true};
  const Product job = {.activation = Activation::kGelu, .norm = &norm};
  Values input = Normal(203 * kDepth, 0);
  for (int row = 0; row < 203; row += 2) input[row * kDepth + 77] = kPoisons[row / 2 % 3];
  for (const Arithmetic arithmetic : kEveryArithmetic) {
    const TestLayer layer = TestLayer::Random(arithmetic, kDepth, kWidth);
    Values alone;
    for (int row = 0; row < 203; ++row) {
      const Values own = Linear(kernels(), layer, Slice(input, row * kDepth, kDepth), job);
      if (row % 2 == 1)
        ASSERT_TRUE(std::ranges::all_of(own, [](float x) { return std::isfinite(x); }));
      if (!std::isfinite(input[row * kDepth + 77]))
        ASSERT_TRUE(SameBits(own, Values(kWidth, kNan)));
      alone.insert(alone.end(), own.begin(), own.end());
    }
    for (const Threads threads : SomeThreads()) {
      for (const int rows : {40, 203}) {
        EXPECT_TRUE(SameBits(Linear(kernels(), layer, Slice(input, 0, rows * kDepth), job, threads),
                             Slice(alone, 0, rows * kWidth)))
            << rows << " rows on " << threads.count << " threads";
      }
    }
  }
}

TEST_P(ProductTest, GivesTheSameBitsAtEveryVectorWidth) {
  const Values input = Normal(45 * 2101, 0);
  const Values affine = Normal(2 * 83, 1);
  const Norm norm = {affine.data(), affine.data() + 83, 1e-5F, true};
  const Product job = {.activation = Activation::kGelu, .norm = &norm};
  for (const Arithmetic arithmetic : {kFloat32, kPairedFloat32, kInt16, kInt8}) {
    const TestLayer layer = TestLayer::Random(arithmetic, 2101, 83);
    EXPECT_TRUE(SameBits(Linear(kernels(), layer, input, job), Linear(peer(), layer, input, job)));
  }
}

TEST_P(ProductTest, NormalizesToTheBitsOfNormalize) {
  const TestLayer layer = TestLayer::Random(kFloat32, 20, 2083);
  const Values input = Normal(37 * 20, 0);
  for (const bool centres : {true, false}) {
    const Norm norm = {.epsilon = 1e-5F, .centres = centres};
    Values apart = Linear(kernels(), layer, input);
    kernels().normalize({apart.data(), 2083, nullptr, norm, apart.data(), 37, 2083}, {});
    EXPECT_TRUE(SameBits(Linear(kernels(), layer, input, {.norm = &norm}, RealThreads(3)), apart));
  }
}

TEST_P(ProductTest, Int8DoesNotSaturateOnTheLargestBytes) {
  constexpr int kDepth = 70'000;  // One 32-bit sum of them all would overflow too.
  for (const float sign : {1.0F, -1.0F}) {
    const TestLayer layer(kInt8, Values(2 * kDepth, sign), Values(2), TestLayer::Smoothing::kNone);
    EXPECT_TRUE(
        Near(Linear(kernels(), layer, Values(3 * kDepth, 1)), Exact(6, sign * kDepth), 0, 1e-5));
  }
}

TEST_P(ProductTest, Int8ScalesEachRowByItselfEvenOneOfZeros) {
  const TestLayer layer(kInt8, Normal(32 * 200, 1, 0.07F), Values(32), TestLayer::Smoothing::kNone);
  const float scales[] = {0, 1e-20F, 1, 1e4F, 1e20F};
  Values input = Normal(5 * 200, 0);
  for (size_t i = 0; i < input.size(); ++i) input[i] *= scales[i / 200];
  const Values actual = Linear(kernels(), layer, input);
  const Exact exact = layer.Apply(input);
  for (int row = 0; row < 5; ++row)
    EXPECT_TRUE(Within(Slice(actual, row * 32, 32), Slice(exact, row * 32, 32), kInt8))
        << scales[row];
}

TEST_P(ProductTest, RoundsLargeBiasInOnce) {
  constexpr double kStep = 0x1p-14;  // Between neighbouring floats near 1000.
  const TestLayer layer(kFloat32, Normal(32 * 768, 1, 0.036F), Values(32, 1000));
  const Values input = Normal(7 * 768, 0);
  EXPECT_TRUE(
      Near(Linear(kernels(), layer, input), layer.Apply(input), std::nextafter(kStep, 0.0)));
}

TEST_P(ProductTest, ActivatesAccuratelyAtEveryMagnitudeAndKeepsNan) {
  Values input = {-1e9F, 1e9F, 1e30F, kNan};
  for (int i = -2000; i <= 2000; ++i) input.push_back(i * 0.006F);
  const TestLayer identity(kFloat32, {1}, {0});
  for (const Activation activation : kEveryActivation) {
    Exact exact;
    for (const float x : input) exact.push_back(Activated(activation, x));
    EXPECT_TRUE(
        Near(Linear(kernels(), identity, input, {.activation = activation}), exact, 5e-7, 1e-6))
        << static_cast<int>(activation);
  }
}

TEST_P(ProductTest, KeepsTheCoarseGeluWithinItsBound) {
  constexpr int kCount = 40'001;
  Values residual(kCount);
  Exact exact(kCount);
  for (int i = 0; i < kCount; ++i) {
    residual[i] = i * 0.005F - 100;
    exact[i] = Activated(Activation::kGelu, residual[i]);
  }
  const TestLayer zeros(kBfloat16, Values(221), Values(221));
  const Product job = {.residual = residual.data(), .activation = Activation::kGelu};
  EXPECT_TRUE(Near(Linear(kernels(), zeros, Values(kCount / 221), job), exact, 2e-4));
}

struct Convolution {
  int64_t channels;  // In each group.
  int64_t width;     // The same.
  int64_t groups;
  Sweep down;
  Sweep across;
};

// The rows of one group's product.
Values PatchesOf(const Convolution& shape, const Values& images, int64_t rows, int64_t group) {
  const auto& [channels, width, groups, down, across] = shape;
  const int64_t taps = down.taps * across.taps;
  Values patches(rows * taps * channels);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t line = row / across.positions;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t y = TapAt(down, line % down.positions, tap / across.taps);
      const int64_t x = TapAt(across, row % across.positions, tap % across.taps);
      if (y < 0 || x < 0) continue;
      const int64_t pixel = (line / down.positions * down.size + y) * across.size + x;
      std::copy_n(&images[(pixel * groups + group) * channels], channels,
                  &patches[(row * taps + tap) * channels]);
    }
  }
  return patches;
}

// The second of three images is NaN.
void ExpectConvolution(const Kernels& kernels, const Convolution& shape, Arithmetic arithmetic) {
  const auto& [channels, width, groups, down, across] = shape;
  const int64_t image = down.size * across.size * groups * channels;
  const int64_t rows = 3 * down.positions * across.positions;
  const Window window = {down, across, channels, groups * channels};
  Values images = Normal(3 * image, 0);
  std::fill_n(&images[image], image, kNan);
  const Values residual = Normal(rows * groups * width, 1);
  Values actual(residual.size(), kUnwritten);
  Exact exact(residual.size());
  for (int group = 0; group < groups; ++group) {
    const TestLayer layer =
        TestLayer::Random(arithmetic, down.taps * across.taps * channels, width, group);
    kernels.multiply({.input = &images[group * channels],
                      .window = &window,
                      .weights = layer.weights(),
                      .residual = &residual[group * width],
                      .activation = Activation::kRelu,
                      .output = &actual[group * width],
                      .output_stride = groups * width,
                      .rows = rows,
                      .depth = layer.depth(),
                      .width = width},
                     RealThreads(3));
    const Exact sums = Once({channels, width, down.size, rows, group},
                            [&] { return layer.Apply(PatchesOf(shape, images, rows, group)); });
    for (int64_t i = 0; i < rows * width; ++i) {
      const int64_t cell = (i / width * groups + group) * width + i % width;
      exact[cell] = Activated(Activation::kRelu, sums[i] + residual[cell]);
    }
  }
  EXPECT_TRUE(Within(actual, exact, arithmetic)) << channels << " channels, " << width << " wide";
}

TEST_P(ProductTest, ConvolvesEachImageByItself) {
  const Convolution shapes[] = {
      {3, 20, 1, Swept({11, 7, 2, 3, 1}, 3), Swept({13, 7, 2, 3, 1}, 3)},
      {67, 17, 1, Swept({11, 3, 1, 1, 1}, 1), Swept({13, 3, 1, 1, 1}, 1)},
      {9, 33, 1, Swept({11, 1, 1, 0, 1}, 0), Swept({13, 1, 1, 0, 1}, 0)},
      {9, 33, 1, Swept({11, 1, 2, 0, 1}, 0), Swept({13, 1, 2, 0, 1}, 0)},
      {5, 8, 1, Swept({11, 2, 1, 4, 3}, 4), Swept({13, 3, 3, 5, 2}, 5)},
      {5, 17, 3, Swept({11, 1, 1, 0, 1}, 0), Swept({13, 8, 1, 4, 1}, 4)},
      {300, 5, 1, Swept({11, 3, 2, 1, 1}, 1), Swept({13, 3, 1, 0, 1}, 0)},
  };
  for (const Arithmetic arithmetic : kEveryArithmetic) {
    for (const Convolution& shape : shapes) ExpectConvolution(kernels(), shape, arithmetic);
  }
}

TEST_P(ProductTest, ConvolvesWithMorePaddingOnOneSide) {
  const Convolution shapes[] = {
      {3, 20, 1, Swept({12, 3, 2, 0, 1}, 1), Swept({14, 3, 2, 0, 1}, 1)},
      {19, 7, 2, Swept({1, 1, 1, 0, 1}, 0), Swept({13, 4, 1, 6, 2}, 0)},
      {6, 9, 1, Swept({5, 2, 1, 3, 1}, 0), Swept({4, 3, 1, 0, 1}, 6)},
  };
  for (const Arithmetic arithmetic : kEveryArithmetic) {
    for (const Convolution& shape : shapes) ExpectConvolution(kernels(), shape, arithmetic);
  }
}

}  // namespace
}  // namespace lengthwise::kernels
