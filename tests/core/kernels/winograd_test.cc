// 3 x 3 convolutions by Winograd's transform, in every build.
#include <algorithm>
#include <vector>

#include "tests/core/kernels/builds.h"
#include "tests/core/kernels/layer.h"
#include "tests/core/kernels/numbers.h"

namespace lengthwise::kernels {
namespace {

class WinogradLayer {
 public:
  WinogradLayer(Arithmetic arithmetic, int64_t channels, int64_t width)
      : channels_(channels), taps_(Normal(width * channels * 9, 1, 0.1F)), bias_(Normal(width, 2)) {
    constexpr float kTransform[4][3] = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
    for (int point = 0; point < kWinogradPoints; ++point) {
      Values weights(width * channels);
      for (size_t i = 0; i < taps_.size(); ++i)
        weights[i / 9] +=
            kTransform[point / 4][i % 9 / 3] * kTransform[point % 4][i % 3] * taps_[i];
      points_.emplace_back(arithmetic, weights, Values(width));
    }
  }

  // `job` has what comes after the convolution.
  Values Run(const Kernels& kernels, const Values& input, Sweep down, Sweep across,
             Convolution3x3 job = {}, Threads threads = {}) const {
    std::vector<Weights> points(kWinogradPoints);
    std::ranges::transform(points_, points.begin(), &TestLayer::weights);
    job.input = input.data();
    job.window = {down, across, channels_, channels_};
    job.images = std::ssize(input) / (down.size * across.size * channels_);
    job.points = points.data();
    job.bias = bias_.data();
    job.width = std::ssize(bias_);
    Values output(job.images * down.positions * across.positions * job.width, kUnwritten);
    job.output = output.data();
    kernels.convolve_3x3(job, threads);
    return output;
  }

  Exact Plain(const Values& input, Sweep down, Sweep across) const {
    Exact exact;
    const int64_t image_size = down.size * across.size * channels_;
    for (int64_t image = 0; image < std::ssize(input); image += image_size) {
      for (int64_t cell = 0; cell < down.positions * across.positions * std::ssize(bias_); ++cell) {
        const auto [pixel, output] = std::div(cell, std::ssize(bias_));
        double sum = bias_[output];
        for (int tap = 0; tap < 9; ++tap) {
          const int64_t y = TapAt(down, pixel / across.positions, tap / 3);
          const int64_t x = TapAt(across, pixel % across.positions, tap % 3);
          if (y < 0 || x < 0) continue;
          sum += Dot<double>(&input[image + (y * across.size + x) * channels_],
                             &taps_[output * channels_ * 9 + tap], 9, channels_);
        }
        exact.push_back(sum);
      }
    }
    return exact;
  }

 private:
  int64_t channels_;
  Values taps_;  // [width, channels, 3, 3]
  Values bias_;
  std::vector<TestLayer> points_;
};

Sweep ThreeTaps(int64_t size, int64_t before = 1, int64_t after = 1) {
  return Swept({size, 3, 1, before, 1}, after);
}

using WinogradTest = BuildTest;
LENGTHWISE_TEST_EACH_BUILD(WinogradTest);

TEST_P(WinogradTest, ConvolvesImagesOfOddSizesWithAnOutlierAndNan) {
  const std::pair<Sweep, Sweep> shapes[] = {{ThreeTaps(1), ThreeTaps(1)},
                                            {ThreeTaps(7), ThreeTaps(8)},
                                            {ThreeTaps(3, 0, 0), ThreeTaps(13, 0, 0)},
                                            {ThreeTaps(4, 0, 3), ThreeTaps(5, 4, 0)},
                                            {ThreeTaps(23), ThreeTaps(19)}};
  for (const Arithmetic arithmetic : {kFloat32, kPairedFloat32, kPairedInt16}) {
    const WinogradLayer layer(arithmetic, 35, 21);
    for (const auto& [down, across] : shapes) {
      Values input = Normal(3 * down.size * across.size * 35, 0);
      input[input.size() / 2] = kNan;
      input.back() = 30;
      const Exact exact = Once({down.size}, [&] { return layer.Plain(input, down, across); });
      const Values actual = layer.Run(kernels(), input, down, across, {}, RealThreads(2));
      EXPECT_TRUE(Within(actual, exact, arithmetic)) << down.size << " x " << across.size;
      EXPECT_TRUE(SameBits(actual, layer.Run(peer(), input, down, across)));
    }
  }
}

TEST_P(WinogradTest, AddsResidualThenActivates) {
  const WinogradLayer layer(kFloat32, 16, 19);
  const Values input = Normal(3 * 5 * 16, 0);
  const Values residual = Normal(3 * 5 * 19, 3);
  const Exact sums = layer.Plain(input, ThreeTaps(3), ThreeTaps(5));
  for (const Activation activation : kEveryActivation) {
    Exact exact = sums;
    for (size_t i = 0; i < exact.size(); ++i)
      exact[i] = Activated(activation, sums[i] + residual[i]);
    const Convolution3x3 job = {.residual = residual.data(), .activation = activation};
    EXPECT_TRUE(Within(layer.Run(kernels(), input, ThreeTaps(3), ThreeTaps(5), job), exact,
                       kFloat32, Largest(sums)))
        << static_cast<int>(activation);
  }
}

// A padded batch has one line of zeros after an image, and then anything.
TEST_P(WinogradTest, GivesPixelTheSameBitsWhateverLiesOutsideItsPatchOnAnyThreads) {
  constexpr int kLine = 31 * 33;
  const WinogradLayer layer(kPairedFloat32, 33, 33);
  for (const int lines : {6, 7}) {
    const Values image = Normal(lines * kLine, 0);
    const Values alone = layer.Run(kernels(), image, ThreeTaps(lines), ThreeTaps(31));
    Values batch(3 * 24 * kLine);
    for (int i = 0; i < 3; ++i) {
      std::ranges::copy(image, &batch[i * 24 * kLine]);
      std::fill_n(&batch[(i * 24 + lines + 1) * kLine], (23 - lines) * kLine, kPoisons[i]);
    }
    for (const Threads threads : SomeThreads()) {
      const Values all = layer.Run(kernels(), batch, ThreeTaps(24), ThreeTaps(31), {}, threads);
      for (int i = 0; i < 3; ++i)
        EXPECT_TRUE(SameBits(Slice(all, i * 24 * kLine, lines * kLine), alone)) << lines;
    }
  }
}

}  // namespace
}  // namespace lengthwise::kernels
