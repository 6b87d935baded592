// Depthwise and narrowly grouped convolutions, and max pooling, in every build.
#include <algorithm>
#include <cmath>
#include <vector>

#include "tests/core/kernels/builds.h"
#include "tests/core/kernels/numbers.h"

namespace lengthwise::kernels {
namespace {

// A filter with its operands.
struct FilterCase {
  FilterCase(const Window& shape, int64_t count, bool pools, int64_t members = 1)
      : window(shape),
        images(count),
        group(members),
        input(Normal(count * image_size(), 0)),
        weights(
            Normal(pools ? 0 : shape.down.taps * group * shape.across.taps * shape.channels, 1)),
        bias(Normal(pools ? 0 : shape.channels, 2)) {}

  int64_t image_size() const { return window.down.size * window.across.size * window.channels; }
  int64_t output_size() const {
    return window.down.positions * window.across.positions * window.channels;
  }

  Values Run(const Kernels& kernels, Threads threads = {}) const {
    Values output(images * output_size(), kUnwritten);
    kernels.filter({input.data(), window, images, DataOrNull(weights), DataOrNull(bias),
                    DataOrNull(residual), activation, output.data(), group},
                   threads);
    return output;
  }

  double Reduced(int64_t cell) const {
    const auto& [down, across, channels, pixel_stride] = window;
    const int64_t channel = cell % channels;
    const int64_t pixel = cell % output_size() / channels;
    const float* const image = &input[cell / output_size() * image_size() + channel];
    double result = weights.empty() ? -kInf : bias[channel];
    for (int64_t tap = 0; tap < down.taps * across.taps; ++tap) {
      const int64_t y = TapAt(down, pixel / across.positions, tap / across.taps);
      const int64_t x = TapAt(across, pixel % across.positions, tap % across.taps);
      if (y < 0 || x < 0) continue;
      const float* const values = image + (y * across.size + x) * channels;
      if (weights.empty()) {
        if (*values > result || std::isnan(*values)) result = *values;
        continue;
      }
      const int64_t first =
          (tap / across.taps * group * across.taps + tap % across.taps) * channels;
      result += Dot<double>(values - channel % group, &weights[first + channel],
                            across.taps * channels, group);
    }
    return result;
  }

  Exact Plain() const {
    Exact exact(images * output_size());
    for (size_t i = 0; i < exact.size(); ++i)
      exact[i] = Activated(activation, Reduced(i) + (residual.empty() ? 0 : residual[i]));
    return exact;
  }

  Window window;
  int64_t images;
  int64_t group;
  Values input;
  Values weights;
  Values bias;
  Values residual;
  Activation activation = Activation::kNone;
};

std::vector<Window> FilterWindows() {
  const Sweep flat = Swept({1, 1, 1, 0, 1}, 0);
  return {
      {flat, flat, 1, 1},
      {Swept({4, 3, 1, 1, 1}, 1), Swept({23, 3, 1, 1, 1}, 1), 35, 35},
      {Swept({5, 3, 2, 1, 1}, 1), Swept({45, 3, 2, 1, 1}, 1), 32, 32},
      {Swept({6, 3, 2, 0, 1}, 1), Swept({14, 3, 2, 0, 1}, 1), 19, 19},
      {Swept({7, 7, 1, 3, 1}, 3), Swept({7, 7, 1, 3, 1}, 3), 17, 17},
      {Swept({3, 5, 1, 2, 1}, 2), Swept({22, 5, 1, 2, 1}, 2), 16, 16},
      {Swept({4, 5, 2, 2, 1}, 2), Swept({17, 5, 2, 2, 1}, 2), 24, 24},
      {Swept({4, 2, 2, 0, 1}, 0), Swept({16, 2, 2, 0, 1}, 0), 18, 18},
      {flat, Swept({75, 31, 1, 15, 1}, 15), 21, 21},
      {flat, Swept({3, 31, 1, 30, 1}, 0), 16, 16},
      {flat, Swept({44, 4, 1, 3, 1}, 0), 33, 33},
      // Some outputs have every tap in the padding.
      {Swept({3, 2, 1, 4, 3}, 4), Swept({13, 3, 3, 5, 2}, 9), 20, 20},
      {Swept({3, 3, 1, 2, 2}, 2), Swept({9, 3, 1, 2, 2}, 2), 3, 3},
      {Swept({2, 3, 1, 4, 1}, 4), Swept({2, 3, 1, 9, 1}, 9), 16, 16},
  };
}

using FilterTest = BuildTest;
LENGTHWISE_TEST_EACH_BUILD(FilterTest);

TEST_P(FilterTest, ConvolvesEachImageAndChannelByItself) {
  int number = 0;
  for (const Window& window : FilterWindows()) {
    FilterCase filter(window, 3, /*pools=*/false);
    std::fill_n(&filter.input[filter.image_size()], filter.image_size(), kNan);
    filter.input.back() = kInf;
    const Exact exact = Once({++number}, [&] { return filter.Plain(); });
    const Values actual = filter.Run(kernels());
    EXPECT_TRUE(Near(actual, exact, 5e-7 * Largest(exact))) << "window " << number;
    EXPECT_TRUE(SameBits(actual, filter.Run(peer()))) << "window " << number;
  }
}

TEST_P(FilterTest, ConvolvesEachNarrowGroupByItself) {
  int number = 0;
  for (const int group : {2, 4, 8, 16}) {
    for (Window window : FilterWindows()) {
      window.channels = window.pixel_stride = group * (window.channels / group + 1);
      FilterCase filter(window, 2, /*pools=*/false, group);
      filter.input.front() = kNan;
      filter.input[filter.input.size() / 2 + 1] = 50;
      filter.input.back() = kInf;
      const Exact exact = Once({++number}, [&] { return filter.Plain(); });
      const Values actual = filter.Run(kernels(), RealThreads(2));
      EXPECT_TRUE(Near(actual, exact, 2e-6 * Largest(exact))) << "case " << number;
      EXPECT_TRUE(SameBits(actual, filter.Run(peer()))) << "case " << number;
    }
  }
}

TEST_P(FilterTest, PoolsWithoutThePaddingAndKeepsNan) {
  int number = 0;
  for (const Window& window : FilterWindows()) {
    FilterCase filter(window, 2, /*pools=*/true);
    const float odd[] = {kNan, kInf, -kInf, 1e30F};
    for (float& x : filter.input) x -= 10;
    for (size_t i = 1; i < filter.input.size(); i += 101) filter.input[i] = odd[i % 4];
    const Exact exact = Once({++number}, [&] { return filter.Plain(); });
    EXPECT_TRUE(Near(filter.Run(kernels()), exact, 0)) << "window " << number;
  }
}

TEST_P(FilterTest, AddsResidualThenActivates) {
  for (const bool pools : {false, true}) {
    FilterCase filter({Swept({3, 3, 1, 1, 1}, 1), Swept({9, 3, 1, 1, 1}, 1), 19, 19}, 1, pools);
    filter.input[5] = kNan;
    filter.residual = Normal(filter.output_size(), 3, 3);
    for (const Activation activation : kEveryActivation) {
      filter.activation = activation;
      EXPECT_TRUE(Near(filter.Run(kernels()), filter.Plain(), 3e-6))
          << static_cast<int>(activation);
    }
  }
}

TEST_P(FilterTest, GivesImageTheSameBitsBesideAnyNeighbourOnAnyThreads) {
  for (const bool pools : {false, true}) {
    const Window window = {Swept({13, 3, 1, 1, 1}, 1), Swept({17, 3, 1, 1, 1}, 1), 51, 51};
    const FilterCase alone(window, 1, pools);
    const Values expected = alone.Run(kernels());
    FilterCase batch(window, 5, pools);
    const int64_t size = batch.image_size();
    for (int i = 0; i < 3; ++i) std::fill_n(&batch.input[2 * i * size], size, kPoisons[i]);
    for (const int image : {1, 3}) std::ranges::copy(alone.input, &batch.input[image * size]);
    for (const Threads threads : SomeThreads()) {
      const Values output = batch.Run(kernels(), threads);
      for (const int image : {1, 3})
        EXPECT_TRUE(SameBits(Slice(output, image * size, size), expected)) << threads.count;
    }
  }
}

TEST_P(FilterTest, GivesRowTheSameBitsWhenPaddedWithZeros) {
  const Sweep flat = Swept({1, 1, 1, 0, 1}, 0);
  FilterCase padded({flat, Swept({90, 31, 1, 15, 1}, 15), 37, 37}, 1, /*pools=*/false);
  const FilterCase alone({flat, Swept({11, 31, 1, 15, 1}, 15), 37, 37}, 1, /*pools=*/false);
  std::ranges::fill(padded.input, 0);
  std::ranges::copy(alone.input, padded.input.begin());
  EXPECT_TRUE(SameBits(Slice(padded.Run(kernels()), 0, 11 * 37), alone.Run(kernels())));
}

TEST_P(FilterTest, TakesNoImages) {
  EXPECT_TRUE(FilterCase(FilterWindows()[1], 0, false).Run(kernels(), RealThreads(2)).empty());
}

}  // namespace
}  // namespace lengthwise::kernels
