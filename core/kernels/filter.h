// Depthwise convolutions and max pooling. A strip of neighbouring outputs is kept in registers, a
// vector of channels at a time, so that an input is loaded once for all the taps that read it.
// Every output takes its taps in the order [down, across], and leaves out those in the padding.
#ifndef LENGTHWISE_CORE_KERNELS_FILTER_H_
#define LENGTHWISE_CORE_KERNELS_FILTER_H_

#include <cstdint>

#include "core/kernels/elementwise.h"
#include "core/kernels/kernels.h"
#include "core/kernels/sharing.h"
#include "core/kernels/span.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// Both divide the sizes that images of 224 pixels shrink to. A longer strip loads fewer inputs and
// weights for each output, but only AVX-512 has the registers for it.
inline constexpr int kShortStrip = 7;
inline constexpr int kLongStrip = kLanes == 16 ? 14 : kShortStrip;

// Up to kPixels outputs of one line, in all channels. `kStride` is the stride across, with no
// dilation, or 0 for any.
template <bool kPools, int kStride, int kPixels>
class Strip {
 public:
  Strip(const Filter& job, int64_t image, int64_t line, int64_t column)
      : job_(job),
        channels_(job.window.channels),
        size_(job.window.across.size),
        image_(job.input + image * job.window.down.size * size_ * channels_),
        top_(line * job.window.down.stride - job.window.down.padding),
        left_(column * job.window.across.stride - job.window.across.padding),
        pixels_(Least(kPixels, job.window.across.positions - column)),
        first_(((image * job.window.down.positions + line) * job.window.across.positions + column) *
               channels_),
        low_(job.activation == Activation::kRelu || job.activation == Activation::kRelu6
                 ? 0
                 : -kInfinity),
        high_(job.activation == Activation::kRelu6 ? 6 : kInfinity) {}

  void Run() const {
    int64_t channel = 0;
    for (; channel + kLanes <= channels_; channel += kLanes) RunChannels<kStride>(channel, kLanes);
    if (channel < channels_) RunChannels<0>(channel, channels_ - channel);
    // The bounds stand for the cheap activations. The others find the strip in the cache.
    if (job_.activation == Activation::kNone || low_ == 0) return;
    float* const output = job_.output + first_;
    ActivateAll(job_.activation, output, nullptr, output, pixels_ * channels_);
  }

 private:
  using Results = Floats[kPixels];

  // One line of the input and of the weights, from some channel on.
  struct Line {
    const float* input;
    int64_t weights;  // An index, since there may be none.
    int64_t count;    // Of the channels.
  };

  [[gnu::always_inline]] static Floats Take(Floats result, Floats input, Floats weight) {
    // NOLINTNEXTLINE(misc-redundant-expression): it finds NaN.
    if constexpr (kPools) return input == input ? Max(input, result) : input;
    return Fma(input, weight, result);
  }

  [[gnu::always_inline]] bool Inside(int64_t x) const {
    return static_cast<uint64_t>(x) < static_cast<uint64_t>(size_);
  }

  [[gnu::always_inline]] Floats Weight(const Line& line, int64_t tap) const {
    return kPools ? Floats{} : LoadUpTo(job_.weights + line.weights + tap * channels_, line.count);
  }

  [[gnu::always_inline]] void TakeTap(const Line& line, int64_t tap, Results& results) const {
    const Floats weight = Weight(line, tap);
    int64_t x = left_ + tap * job_.window.across.dilation;
#pragma GCC unroll 16
    for (Floats& result : results) {
      if (Inside(x))
        result = Take(result, LoadUpTo(line.input + x * channels_, line.count), weight);
      x += job_.window.across.stride;
    }
  }

  // Takes kTaps taps at a time, from `tap` on, and returns the first that is left.
  template <int kTaps>
  [[gnu::always_inline]] int64_t TakeTaps(const Line& line, int64_t tap, Results& results) const {
    for (; tap + kTaps <= job_.window.across.taps; tap += kTaps) {
      Floats weights[kTaps];
#pragma GCC unroll 16
      for (int i = 0; i < kTaps; ++i) weights[i] = Weight(line, tap + i);
      int64_t x = left_ + tap;
      int64_t offset = x * channels_;
#pragma GCC unroll 32
      for (int i = 0; i < (kPixels - 1) * kStride + kTaps; ++i, ++x, offset += channels_) {
        // Or the compiler works every offset out beforehand, and has no registers for them.
        asm("" : "+r"(x), "+r"(offset));
        if (!Inside(x)) [[unlikely]]
          continue;
        const Floats input = Load(line.input + offset);
#pragma GCC unroll 16
        for (int pixel = 0; pixel < kPixels; ++pixel) {
          const int own = i - pixel * kStride;
          if (own >= 0 && own < kTaps) results[pixel] = Take(results[pixel], input, weights[own]);
        }
      }
    }
    return tap;
  }

  template <int kKnownStride>
  [[gnu::always_inline]] void RunChannels(int64_t channel, int64_t count) const {
    const Sweep& down = job_.window.down;
    const int64_t taps = job_.window.across.taps;
    Results results;
#pragma GCC unroll 16
    for (Floats& result : results) result = kPools ? Splat(-kInfinity) : Floats{};
    for (int64_t i = 0, y = top_; i < down.taps && y < down.size; ++i, y += down.dilation) {
      if (y < 0) continue;
      const Line line = {image_ + y * size_ * channels_ + channel, i * taps * channels_ + channel,
                         count};
      int64_t tap = 0;
      if constexpr (kKnownStride == 1 && !kPools) tap = TakeTaps<7>(line, tap, results);
      if constexpr (kKnownStride != 0) {
        tap = TakeTaps<3>(line, tap, results);
        if (tap == taps) continue;
      }
      for (; tap < taps; ++tap) TakeTap(line, tap, results);
    }
    Finish(results, channel, count);
  }

  [[gnu::always_inline]] void Finish(const Results& results, int64_t channel, int64_t count) const {
    const Floats bias = kPools ? Floats{} : LoadUpTo(job_.bias + channel, count);
    const float* const residual = job_.residual;
    float* const output = job_.output;
    int64_t cell = first_ + channel;
#pragma GCC unroll 16
    for (int pixel = 0; pixel < kPixels; ++pixel, cell += channels_) {
      if (pixel >= pixels_) continue;
      Floats x = kPools ? results[pixel] : results[pixel] + bias;
      if (residual) x += LoadUpTo(residual + cell, count);
      StoreUpTo(output + cell, Min(Splat(high_), Max(Splat(low_), x)), count);
    }
  }

  const Filter& job_;
  const int64_t channels_;
  const int64_t size_;  // Of the input, across.
  const float* const image_;
  const int64_t top_;  // Where the first output's first tap lies.
  const int64_t left_;
  const int64_t pixels_;
  const int64_t first_;  // The first output's index.
  const float low_;
  const float high_;
};

// Strips are numbered in the order of the output.
template <bool kPools, int kStride, int kPixels = kShortStrip>
void FilterStrips(const Filter& given, Threads threads) {
  // Several for each thread, so that a slow one holds the others up less.
  constexpr int64_t kPartsEach = 4;
  const int64_t lines = given.window.down.positions;
  const int64_t per_line = DivideUp(given.window.across.positions, kPixels);
  const int64_t strips = given.images * lines * per_line;
  const int64_t parts = Least(strips, threads.count * kPartsEach);
  Share(threads, parts, [&](int64_t part) {
    const Filter job = given;
    const Span own = PartOf({0, strips}, part, parts);
    int64_t column = own.begin % per_line;
    int64_t line = own.begin / per_line % lines;
    int64_t image = own.begin / per_line / lines;
    for (int64_t i = 0; i < own.size(); ++i) {
      Strip<kPools, kStride, kPixels>(job, image, line, column * kPixels).Run();
      if (++column < per_line) continue;
      column = 0;
      if (++line < lines) continue;
      line = 0;
      ++image;
    }
  });
}

inline void ApplyFilter(const Filter& job, Threads threads) {
  const auto& [down, across, channels, pixel_stride] = job.window;
  const int64_t outputs = job.images * down.positions * across.positions * channels;
  // Moving an output takes about as long as 16 taps.
  threads = WorthUsing(threads, 1.0 * outputs * (down.taps * across.taps + 16));
  const int64_t stride = across.dilation == 1 ? across.stride : 0;
  if (job.weights == nullptr)
    return stride == 2 ? FilterStrips<true, 2>(job, threads) : FilterStrips<true, 0>(job, threads);
  if (stride == 2) return FilterStrips<false, 2>(job, threads);
  if (stride != 1) return FilterStrips<false, 0>(job, threads);
  if (across.positions <= kShortStrip) return FilterStrips<false, 1>(job, threads);
  FilterStrips<false, 1, kLongStrip>(job, threads);
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_FILTER_H_
