// The rows of a product's input. A convolution has one for each output pixel: its patch, in the
// order [down, across, channel].
#ifndef LENGTHWISE_CORE_KERNELS_PATCHES_H_
#define LENGTHWISE_CORE_KERNELS_PATCHES_H_

#include <cstdint>

#include "core/kernels/kernels.h"
#include "core/kernels/span.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// Walks down a product's rows, and reads the same inputs of each. It divides only as it starts: for
// a narrow layer, finding each patch afresh would take a quarter as long as multiplying it.
class RowReader {
 public:
  RowReader(const Product& job, int64_t first_row, Span inputs)
      : job_(job), inputs_(inputs), row_(first_row) {
    if (job.window == nullptr) return;
    const auto& [down, across, channels, pixel_stride] = *job.window;
    is_dense_across_ = across.dilation == 1 && channels == pixel_stride;
    is_one_run_ = down.taps == 1;
    column_ = first_row % across.positions;
    line_ = first_row / across.positions % down.positions;
    image_ = first_row / across.positions / down.positions;
    first_tap_across_ = inputs.begin / channels % across.taps;
    first_tap_down_ = inputs.begin / channels / across.taps;
  }

  // The next row's: in place, or gathered into `spare`, which needs room for a vector more.
  const float* Next(float* spare) {
    if (job_.window == nullptr) return job_.input + row_++ * job_.depth + inputs_.begin;
    const float* const corner = is_one_run_ ? CornerIfInside() : nullptr;
    if (corner == nullptr) return CopyNext(spare);
    Advance();
    return corner + inputs_.begin;
  }

  // For a convolution, always into `patch`.
  const float* CopyNext(float* patch) {
    const float* const corner = inputs_.size() == job_.depth ? CornerIfInside() : nullptr;
    corner ? CopyWhole(corner, patch) : Gather(patch);
    Advance();
    return patch;
  }

 private:
  void Advance() {
    if (++column_ < job_.window->across.positions) return;
    column_ = 0;
    if (++line_ < job_.window->down.positions) return;
    line_ = 0;
    ++image_;
  }

  // The patch's first input, if it has no padding and its taps across are neighbours in memory.
  const float* CornerIfInside() const {
    const auto& [down, across, channels, pixel_stride] = *job_.window;
    const int64_t left = column_ * across.stride - across.padding;
    const int64_t top = line_ * down.stride - down.padding;
    if (!is_dense_across_ || left < 0 || left + across.taps > across.size || top < 0 ||
        top + (down.taps - 1) * down.dilation >= down.size)
      return nullptr;
    return job_.input + ((image_ * down.size + top) * across.size + left) * pixel_stride;
  }

  void CopyWhole(const float* corner, float* patch) const {
    const auto& [down, across, channels, pixel_stride] = *job_.window;
    const int64_t run = across.taps * channels;
    const int64_t stride = down.dilation * across.size * channels;
    for (int64_t tap = 0, taps = down.taps; tap < taps; ++tap) {
      ForEachVector(run, [&](int64_t i, int64_t count) {
        Store(patch + tap * run + i, LoadUpTo(corner + tap * stride + i, count));
      });
    }
  }

  void Gather(float* patch) const {
    const auto [down, across, channels, pixel_stride] = *job_.window;
    const Span inputs = inputs_;
    const float* const image = job_.input + image_ * down.size * across.size * pixel_stride;
    const int64_t left = column_ * across.stride - across.padding;
    // Whether the taps across are neighbours in memory, and so one run.
    const bool joined = is_dense_across_ && left >= 0 && left + across.taps <= across.size;
    const int64_t taps_in_run = joined ? across.taps : 1;
    int64_t y = line_ * down.stride - down.padding + first_tap_down_ * down.dilation;
    int64_t tap = joined ? 0 : first_tap_across_;
    int64_t start = (first_tap_down_ * across.taps + tap) * channels;
    for (; start < inputs.end; start += taps_in_run * channels) {
      const int64_t x = left + tap * across.dilation;
      const bool inside = y >= 0 && y < down.size && x >= 0 && x < across.size;
      const Span run = {Most(start, inputs.begin),
                        Least(start + taps_in_run * channels, inputs.end)};
      const int64_t from = (y * across.size + x) * pixel_stride + run.begin - start;
      float* const to = patch + run.begin - inputs.begin;
      ForEachVector(run.size(), [&](int64_t i, int64_t count) {
        Store(to + i, inside ? LoadUpTo(image + from + i, count) : Floats{});
      });
      tap += taps_in_run;
      if (tap < across.taps) continue;
      tap = 0;
      y += down.dilation;
    }
  }

  const Product& job_;
  const Span inputs_;
  int64_t row_;
  bool is_dense_across_ = false;
  bool is_one_run_ = false;  // Whether a patch is, if it lies inside and is dense across.
  // The next output pixel.
  int64_t image_ = 0;
  int64_t line_ = 0;
  int64_t column_ = 0;
  // Where in a patch the inputs begin.
  int64_t first_tap_down_ = 0;
  int64_t first_tap_across_ = 0;
};

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_PATCHES_H_
