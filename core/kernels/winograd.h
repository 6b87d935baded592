// 3 x 3 convolutions by Winograd's transform F(2 x 2, 3 x 3). A square of 2 x 2 outputs takes 16
// products of its transformed 4 x 4 inputs, where its patches would take 36.
//
// Larger squares would save more, but only with these does each output depend on its own patch
// alone. So whatever lies in a batch's padding changes no bit of a real output.
#ifndef LENGTHWISE_CORE_KERNELS_WINOGRAD_H_
#define LENGTHWISE_CORE_KERNELS_WINOGRAD_H_

#include <cstdint>

#include "core/kernels/elementwise.h"
#include "core/kernels/kernels.h"
#include "core/kernels/product.h"
#include "core/kernels/scratch.h"
#include "core/kernels/sharing.h"
#include "core/kernels/span.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// Some squares, which are numbered in the order of the output.
class Squares {
 public:
  Squares(const Convolution3x3& job, Span squares)
      : job_(job),
        squares_(squares),
        // The spare line keeps the points off each other's sets.
        input_stride_(RoundUp(squares.size() * job.window.channels, kLineWidth) + kLineWidth),
        output_stride_(RoundUp(squares.size() * job.width, kLineWidth) + kLineWidth),
        inputs_(kWinogradPoints * input_stride_),
        outputs_(kWinogradPoints * output_stride_),
        zeros_(RoundUp(job.window.channels, kLineWidth)) {}

  static int64_t Count(const Convolution3x3& job) {
    return job.images * DivideUp(job.window.down.positions, 2) *
           DivideUp(job.window.across.positions, 2);
  }

  void Convolve(Threads threads) const {
    for (int64_t i = 0; i < job_.window.channels; i += kLanes) Store(zeros_.floats() + i, Floats{});
    for (int64_t i = 0; i < squares_.size(); ++i) TransformInputs(i);
    Share(threads, kWinogradPoints, [&](int64_t point) {
      Multiply({.input = inputs_.floats() + point * input_stride_,
                .weights = job_.points[point],
                .output = outputs_.floats() + point * output_stride_,
                .output_stride = job_.width,
                .rows = squares_.size(),
                .depth = job_.window.channels,
                .width = job_.width},
               {.count = 1});
    });
    for (int64_t i = 0; i < squares_.size(); ++i) TransformOutputs(i);
  }

 private:
  // A square's first output.
  struct Corner {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  Corner CornerOf(int64_t index) const {
    const int64_t lines = DivideUp(job_.window.down.positions, 2);
    const int64_t per_line = DivideUp(job_.window.across.positions, 2);
    const int64_t square = squares_.begin + index;
    return {square / per_line / lines, square / per_line % lines * 2, square % per_line * 2};
  }

  // In place, along one axis.
  [[gnu::always_inline]] static void Spread(Floats& a, Floats& b, Floats& c, Floats& d) {
    const Floats sum = b + c;
    a = a - c;
    d = b - d;
    c = c - b;
    b = sum;
  }

  // In place, along one axis, into `a` and `b`.
  [[gnu::always_inline]] static void Gather(Floats& a, Floats& b, Floats c, Floats d) {
    a = a + b + c;
    b = b - c - d;
  }

  [[gnu::flatten]] void TransformInputs(int64_t index) const {
    const auto [down, across, channels, pixel_stride] = job_.window;
    const Corner corner = CornerOf(index);
    const float* pixels[kWinogradPoints];
    for (int point = 0; point < kWinogradPoints; ++point) {
      const int64_t y = corner.y - down.padding + point / 4;
      const int64_t x = corner.x - across.padding + point % 4;
      const int64_t pixel = (corner.image * down.size + y) * across.size + x;
      const bool inside = y >= 0 && y < down.size && x >= 0 && x < across.size;
      pixels[point] = inside ? job_.input + pixel * pixel_stride : zeros_.floats();
    }
    float* const to = inputs_.floats() + index * channels;
    const int64_t stride = input_stride_;
    ForEachVector(channels, [&](int64_t i, int64_t n) {
      Floats v[kWinogradPoints];
      Unrolled<kWinogradPoints>([&](int point) { v[point] = LoadUpTo(pixels[point] + i, n); });
      Unrolled<4>([&](int x) { Spread(v[x], v[4 + x], v[8 + x], v[12 + x]); });
      Unrolled<4>([&](int y) { Spread(v[4 * y], v[4 * y + 1], v[4 * y + 2], v[4 * y + 3]); });
      Unrolled<kWinogradPoints>(
          [&](int point) { StoreUpTo(to + point * stride + i, v[point], n); });
    });
  }

  [[gnu::flatten]] void TransformOutputs(int64_t index) const {
    const Convolution3x3 job = job_;
    const Corner corner = CornerOf(index);
    const int64_t lines = Least(2, job.window.down.positions - corner.y);
    const int64_t columns = Least(2, job.window.across.positions - corner.x);
    const int64_t line = job.window.across.positions * job.width;
    const int64_t first =
        (corner.image * job.window.down.positions + corner.y) * line + corner.x * job.width;
    const float* const from = outputs_.floats() + index * job.width;
    const int64_t stride = output_stride_;
    const Bounds bounds(job.activation);
    ForEachVector(job.width, [&](int64_t i, int64_t n) {
      Floats v[kWinogradPoints];
      Unrolled<kWinogradPoints>(
          [&](int point) { v[point] = LoadUpTo(from + point * stride + i, n); });
      Unrolled<4>([&](int x) { Gather(v[x], v[4 + x], v[8 + x], v[12 + x]); });
      Unrolled<2>([&](int y) { Gather(v[4 * y], v[4 * y + 1], v[4 * y + 2], v[4 * y + 3]); });
      const Floats bias = LoadUpTo(job.bias + i, n);
      Unrolled<4>([&](int pixel) {
        if (pixel / 2 >= lines || pixel % 2 >= columns) return;
        const int64_t cell = first + pixel / 2 * line + pixel % 2 * job.width + i;
        Floats x = v[pixel / 2 * 4 + pixel % 2] + bias;
        if (job.residual) x += LoadUpTo(job.residual + cell, n);
        StoreUpTo(job.output + cell, bounds.Apply(x), n);
      });
    });
    if (bounds.are_all()) return;
    ActivateRows(
        job.activation, /*coarse=*/false,
        {job.output + first, nullptr, job.output + first, columns * job.width, lines, line});
  }

  const Convolution3x3& job_;
  const Span squares_;
  const int64_t input_stride_;  // From one point to the next.
  const int64_t output_stride_;
  const Scratch inputs_;   // [points, squares, channels]
  const Scratch outputs_;  // [points, squares, width]
  const Scratch zeros_;
};

inline void Convolve3x3(const Convolution3x3& job, Threads threads) {
  // A band's points should stay in the second-level cache, but it must be tall enough to hide the
  // reading of the weights.
  constexpr int64_t kCachedPerPoint = 6144;
  const int64_t depth = job.window.channels;
  const int64_t most = Clamp(kCachedPerPoint / (depth + job.width), 64, kMostBandRows);
  const int64_t squares = Squares::Count(job);
  const int64_t bands = DivideUp(squares, most);
  threads = WorthUsing(threads, 1.0 * kWinogradPoints * squares * depth * job.width);
  // With few bands, the threads share each one's points.
  const bool is_few = bands < 2 * threads.count;
  Share(is_few ? Threads{} : threads, bands, [&](int64_t band) {
    Squares(job, PartOf({0, squares}, band, bands)).Convolve(is_few ? threads : Threads{});
  });
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_WINOGRAD_H_
