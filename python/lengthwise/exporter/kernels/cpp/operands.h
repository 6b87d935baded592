// Turns the rows of a product's input into what its tiles multiply.
#ifndef LENGTHWISE_KERNELS_OPERANDS_H_
#define LENGTHWISE_KERNELS_OPERANDS_H_

#include <algorithm>
#include <cfloat>
#include <cstdint>

#include "functions.h"
#include "kernels.h"
#include "methods.h"
#include "vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

struct Span {
  int64_t size() const { return end - begin; }

  int64_t begin;
  int64_t end;
};

// The `index`th of `count` nearly equal parts.
inline Span PartOf(Span whole, int64_t index, int64_t count) {
  return {whole.begin + whole.size() * index / count,
          whole.begin + whole.size() * (index + 1) / count};
}

inline int64_t DivideUp(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
inline int64_t RoundUp(int64_t value, int64_t multiple) {
  return DivideUp(value, multiple) * multiple;
}

// Writes some of the inputs of one patch, which are in the order [down, across, channel]. It may
// write up to a vector more.
inline void GatherPatch(const float* images, const Window& window, int64_t row, Span inputs,
                        float* to) {
  const auto& [down, across, channels, pixel_stride] = window;
  const int64_t left = row % across.positions * across.stride - across.padding;
  const int64_t top = row / across.positions % down.positions * down.stride - down.padding;
  const int64_t image = row / across.positions / down.positions;
  const bool side_by_side = across.dilation == 1 && channels == pixel_stride && left >= 0 &&
                            left + across.taps <= across.size;
  const int64_t runs_across = side_by_side ? 1 : across.taps;
  const int64_t run_size = across.taps * channels / runs_across;
  const int64_t first_run = inputs.begin / run_size;
  int64_t y = top + first_run / runs_across * down.dilation;
  int64_t tap = first_run % runs_across;
  for (int64_t start = first_run * run_size; start < inputs.end; start += run_size) {
    const int64_t x = left + tap * across.dilation;
    const bool inside = y >= 0 && y < down.size && x >= 0 && x < across.size;
    const int64_t pixel = ((image * down.size + y) * across.size + x) * pixel_stride;
    const int64_t begin = std::max(start, inputs.begin);
    const int64_t size = std::min(start + run_size, inputs.end) - begin;
    float* const run = to + begin - inputs.begin;
    if (inside) {
      const float* const from = images + pixel + begin - start;
      ForEachVector(size, [&](int64_t i, int64_t n) { Store(run + i, LoadUpTo(from + i, n)); });
    } else {
      std::fill_n(run, size, 0.0F);
    }
    if (++tap < runs_across) continue;
    tap = 0;
    y += down.dilation;
  }
}

// Some of a row's inputs: in place, or gathered into `spare`.
inline const float* InputsOf(const Product& job, int64_t row, Span inputs, float* spare) {
  if (job.window == nullptr) return job.input + row * job.depth + inputs.begin;
  GatherPatch(job.input, *job.window, row, inputs, spare);
  return spare;
}

// One row's own quantization: a byte q stands for (q - zero) * step.
struct Quantization {
  float step;  // NaN if the row is not finite.
  float zero;
};

// `count` inputs of a row, from input i, as they are quantized. Other lanes are 0.
inline Floats Smoothed(const Weights& weights, const float* from, int64_t i, int64_t count) {
  return Fma(LoadUpTo(from, count), Load(weights.input_scale + i), Load(weights.input_shift + i));
}

inline Quantization QuantizationOf(const Weights& weights, const float* row, int64_t depth) {
  // Several of each, so that no step waits for the last one's result.
  constexpr int kChains = 4;
  Floats least[kChains] = {};
  Floats most[kChains] = {};
  Floats poison[kChains] = {};
  const auto take = [&](int chain, int64_t i, int64_t count) {
    const Floats x = Smoothed(weights, row + i, i, count);
    least[chain] = Min(least[chain], x);
    most[chain] = Max(most[chain], x);
    poison[chain] = Fma(x, Floats{}, poison[chain]);
  };
  int64_t first = 0;
  for (; first + kChains * kLanes <= depth; first += kChains * kLanes) {
    for (int chain = 0; chain < kChains; ++chain) take(chain, first + chain * kLanes, kLanes);
  }
  ForEachVector(depth - first, [&](int64_t i, int64_t count) { take(0, first + i, count); });
  for (int chain = 1; chain < kChains; ++chain) {
    least[0] = Min(least[0], least[chain]);
    most[0] = Max(most[0], most[chain]);
    poison[0] += poison[chain];
  }
  const float low = Reduce<Min>(least[0])[0];
  // One of the 255 steps is spare, since the zero is rounded up.
  constexpr float kShare = 1.0F / 254;
  const float step = std::max(Reduce<Max>(most[0])[0] * kShare - low * kShare, FLT_MIN);
  return {.step = step + Reduce<Add>(poison[0])[0], .zero = __builtin_ceilf(-low / step)};
}

// Leaves the operands past the inputs' end as they come, since their weights are zero.
template <typename Operand>
void Quantize(const Weights weights, const float* from, Span inputs, Quantization quantization,
              Operand* to) {
  const Floats steps = Splat(1 / quantization.step);
  const Floats zero = Splat(kRounder + quantization.zero);
  ForEachVector(inputs.size(), [&](int64_t i, int64_t count) {
    const Floats x = Smoothed(weights, from + i, inputs.begin + i, count);
    Store(to + i, __builtin_convertvector(BitCast<Ints>(Fma(x, steps, zero)), VectorOf<Operand>));
  });
}

#ifdef __AVX512BF16__
// Writes zeros up to `padded`, since a weight of zero would not stop a stray NaN.
inline void Round(const float* from, int64_t count, int64_t padded, Bfloat16* to) {
  for (int64_t i = 0; i < padded; i += kLanes)
    Store(to + i, _mm512_cvtneps_pbh(LoadUpTo(from + i, count - i)));
}
#endif

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_KERNELS_OPERANDS_H_
