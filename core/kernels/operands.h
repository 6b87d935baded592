// Converts the rows of a product's input to int8 or bfloat16.
#ifndef LENGTHWISE_CORE_KERNELS_OPERANDS_H_
#define LENGTHWISE_CORE_KERNELS_OPERANDS_H_

#include <cfloat>
#include <cstdint>

#include "core/kernels/functions.h"
#include "core/kernels/kernels.h"
#include "core/kernels/methods.h"
#include "core/kernels/span.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// One row's own scale: an operand q stands for (q - zero) * step.
struct RowScale {
  float step;     // For integers, NaN if the row is not finite.
  float zero;     // For int8.
  Word pair_sum;  // For pairs: the sum of a0 a1, in the type of the tile's sums.
  bool is_wild;   // For float32 in pairs: whether the row is not finite, and so was not scaled.
};

// `count` inputs of a row, from input i, as they are quantized. Other lanes are 0.
inline Floats Smoothed(const Weights& weights, const float* from, int64_t i, int64_t count) {
  return Fma(LoadUpTo(from, count), Load(weights.input_scale + i), Load(weights.input_shift + i));
}

inline RowScale QuantizationOf(const Weights& weights, const float* row, int64_t depth) {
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
  const float exact = Reduce<Max>(most[0])[0] * kShare - low * kShare;
  const float step = exact < FLT_MIN ? FLT_MIN : exact;
  return {.step = step + Reduce<Add>(poison[0])[0], .zero = __builtin_ceilf(-low / step)};
}

// Leaves the operands past the inputs' end as they come, since their weights are zero.
template <typename Operand>
void Quantize(const Weights weights, const float* from, Span inputs, RowScale quantization,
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

#endif  // LENGTHWISE_CORE_KERNELS_OPERANDS_H_
