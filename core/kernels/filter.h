// Depthwise and narrowly grouped convolutions, and max pooling. A strip of neighbouring outputs is
// kept in registers, a vector of channels at a time, so that an input is loaded once for all the
// taps that read it. Every output takes its inputs in the order [down, group, across], and leaves
// out those in the padding.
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

enum class Filtering : uint8_t { kPools, kDepthwise, kGroups };

// Up to kPixels outputs of one line, in all channels. `kStride` is the stride across, with no
// dilation, or 0 for any.
template <Filtering kKind, int kStride, int kPixels>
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
        bounds_(job.activation) {}

  void Run() const {
    int64_t channel = 0;
    for (; channel + kLanes <= channels_; channel += kLanes) RunChannels<kStride>(channel, kLanes);
    if (channel < channels_) RunChannels<0>(channel, channels_ - channel);
    if (bounds_.are_all()) return;
    float* const output = job_.output + first_;
    ActivateAll(job_.activation, output, nullptr, output, pixels_ * channels_);
  }

 private:
  static constexpr bool kPools = kKind == Filtering::kPools;
  using Results = Floats[kPixels];

  // One line of the input and of the weights, from some channel on.
  struct Line {
    [[gnu::always_inline]] Floats At(int64_t offset) const {
      const Floats given = LoadUpTo(input + offset, count);
      return kKind == Filtering::kGroups ? Permute(given, picks) : given;
    }

    const float* input;
    int64_t weights;  // An index, since there may be none.
    int64_t count;    // Of the channels.
    Ints picks;       // For each output, the lane of one input of its group.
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
      if (Inside(x)) result = Take(result, line.At(x * channels_), weight);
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
        const Floats input = line.At(offset);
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
  [[gnu::always_inline]] void TakeLine(const Line& line, Results& results) const {
    const int64_t taps = job_.window.across.taps;
    int64_t tap = 0;
    if constexpr (kKnownStride == 1 && kKind == Filtering::kDepthwise)
      tap = TakeTaps<7>(line, tap, results);
    if constexpr (kKnownStride != 0) {
      tap = TakeTaps<3>(line, tap, results);
      if (tap == taps) return;
    }
    for (; tap < taps; ++tap) TakeTap(line, tap, results);
  }

  template <int kKnownStride>
  [[gnu::always_inline]] void RunChannels(int64_t channel, int64_t count) const {
    const Sweep& down = job_.window.down;
    const int32_t group = kKind == Filtering::kGroups ? job_.group : 1;
    const int64_t line_weights = job_.window.across.taps * channels_;
    Results results;
#pragma GCC unroll 16
    for (Floats& result : results) result = kPools ? Splat(-kInfinity) : Floats{};
    for (int64_t i = 0, y = top_; i < down.taps && y < down.size; ++i, y += down.dilation) {
      if (y < 0) continue;
      for (int32_t member = 0; member < group; ++member) {
        // A group may be wider than a vector.
        const int64_t source = (channel & -group) + (member & -kLanes);
        TakeLine<kKnownStride>({.input = image_ + y * size_ * channels_ + source,
                                .weights = (i * group + member) * line_weights + channel,
                                .count = count,
                                .picks = (LaneNumbers() & -group) + member % kLanes},
                               results);
      }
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
      StoreUpTo(output + cell, bounds_.Apply(x), count);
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
  const Bounds bounds_;
};

// Strips are numbered in the order of the output.
template <Filtering kKind, int kStride, int kPixels = kShortStrip>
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
      Strip<kKind, kStride, kPixels>(job, image, line, column * kPixels).Run();
      if (++column < per_line) continue;
      column = 0;
      if (++line < lines) continue;
      line = 0;
      ++image;
    }
  });
}

template <Filtering kKind>
void FilterByStride(const Filter& job, Threads threads) {
  const Sweep& across = job.window.across;
  const int64_t stride = across.dilation == 1 ? across.stride : 0;
  if (stride == 2) return FilterStrips<kKind, 2>(job, threads);
  if constexpr (kKind != Filtering::kPools) {
    if (stride == 1 && across.positions <= kShortStrip) return FilterStrips<kKind, 1>(job, threads);
    if (stride == 1) return FilterStrips<kKind, 1, kLongStrip>(job, threads);
  }
  FilterStrips<kKind, 0>(job, threads);
}

inline void ApplyFilter(const Filter& job, Threads threads) {
  const auto& [down, across, channels, pixel_stride] = job.window;
  const int64_t outputs = job.images * down.positions * across.positions * channels;
  // Moving an output takes about as long as 16 taps.
  threads = WorthUsing(threads, 1.0 * outputs * (down.taps * job.group * across.taps + 16));
  if (job.weights == nullptr) return FilterByStride<Filtering::kPools>(job, threads);
  if (job.group == 1) return FilterByStride<Filtering::kDepthwise>(job, threads);
  FilterByStride<Filtering::kGroups>(job, threads);
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_FILTER_H_
