// The exponential, the activations and layer normalization. Each keeps a NaN.
#ifndef LENGTHWISE_KERNELS_FUNCTIONS_H_
#define LENGTHWISE_KERNELS_FUNCTIONS_H_

#include <algorithm>

#include "kernels.h"
#include "vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

inline constexpr float kLog2E = 1.44269504F;

// Adding this to a float below 2^22 rounds it to a whole number, and leaves that in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

// Highest power first.
template <typename... Rest>
Floats Polynomial(Floats x, float first, Rest... rest) {
  Floats sum = Splat(first);
  ((sum = Fma(sum, x, Splat(rest))), ...);
  return sum;
}

// 2^x for x from -126 to 127. The polynomial is a minimax fit, with a relative error of 1e-7.
inline Floats Exp2(Floats x) {
  constexpr float kWithExponentBias = kRounder + 127;
  const Floats whole = x + kWithExponentBias;
  const Floats fraction = x - (whole - kWithExponentBias);
  return BitCast<Floats>(BitCast<VectorOf<uint32_t>>(whole) << 23) *
         Polynomial(fraction, 0.00132647387F, 0.00967151667F, 0.0555073375F, 0.24022242F,
                    0.693146978F, 1.0F);
}

// 2^x for x <= 0. It is exactly 0 below 2^-60, which keeps later products clear of the slow
// subnormal numbers.
inline Floats Decay(Floats x) { return x < -60.0F ? Floats{} : Exp2(x); }

inline Floats Abs(Floats x) { return BitCast<Floats>(BitCast<Ints>(x) & INT32_MAX); }

// x Phi(x) = max(x, 0) - |x| Phi(-|x|). The polynomial is a minimax fit of log2 Phi(-|x|), which
// leaves the result within 1.3e-7 and needs no division.
inline Floats Gelu(Floats x) {
  const Floats size = Min(Abs(x), Splat(6));
  const Floats tail = Exp2(Polynomial(size, 2.65734789e-5F, -0.00071101268F, 0.00788567612F,
                                      -0.0531052168F, -0.459001827F, -1.15112768F, -1.0F));
  return Fma(-size, tail, Max(Floats{}, x));
}

// Within 2e-4, in half the steps: for layers whose weights have only 8 bits of precision. The
// polynomial is a minimax fit of (Phi(x) - 1/2) / x that takes Phi to 0 and 1 at the ends.
inline Floats CoarseGelu(Floats x) {
  const Floats inner = Max(Min(x, Splat(4)), Splat(-4));
  return x * Fma(inner,
                 Polynomial(inner * inner, 2.26821694e-8F, -1.59428152e-6F, 4.7888886e-5F,
                            -0.000813616478F, 0.0087721297F, -0.0645781569F, 0.397894058F),
                 Splat(0.5F));
}

// x * sigmoid(gate)
inline Floats Gated(Floats x, Floats gate) {
  const Floats decay = Decay(Abs(gate) * -kLog2E);
  return x * (gate < 0.0F ? decay : Splat(1)) / (1.0F + decay);
}

template <Activation kActivation, bool kCoarse>
Floats Activate(Floats x) {
  if constexpr (kActivation == Activation::kRelu) return Max(Floats{}, x);
  if constexpr (kActivation == Activation::kGelu) return kCoarse ? CoarseGelu(x) : Gelu(x);
  if constexpr (kActivation == Activation::kSilu) return Gated(x, x);
  if constexpr (kActivation == Activation::kGeluTanh) {
    constexpr float kSlope = 1.59576912F;  // 2 sqrt(2 / pi)
    return Gated(x, x * Polynomial(x * x, kSlope * 0.044715F, kSlope));
  }
  return x;
}

// Takes a few rows through each step together, so that the processor overlaps their sums.
inline void Normalize(const LayerNorm norm, float* rows, int64_t count, int64_t stride,
                      int64_t width) {
  constexpr int64_t kAtOnce = 4;
  const float share = 1.0F / static_cast<float>(width);
  for (; count > 0; count -= kAtOnce, rows += kAtOnce * stride) {
    const int64_t taken = std::min(count, kAtOnce);
    Floats means[kAtOnce];
    float scales[kAtOnce];
    for (int64_t r = 0; r < taken; ++r) {
      const float* const row = rows + r * stride;
      means[r] = share * Sum(width, [&](int64_t i, int64_t n) { return LoadUpTo(row + i, n); });
    }
    for (int64_t r = 0; r < taken; ++r) {
      const Floats squares = Sum(width, [&](int64_t i, int64_t n) {
        const Floats centred = KeepFirst(LoadUpTo(rows + r * stride + i, n) - means[r], n, 0);
        return centred * centred;
      });
      scales[r] = 1.0F / __builtin_sqrtf(share * squares[0] + norm.epsilon);
    }
    for (int64_t r = 0; r < taken; ++r) {
      float* const row = rows + r * stride;
      const Floats mean = means[r];
      const float scale = scales[r];
      ForEachVector(width, [&](int64_t i, int64_t n) {
        const Floats standard = (LoadUpTo(row + i, n) - mean) * scale;
        StoreUpTo(row + i, Fma(standard, LoadUpTo(norm.weight + i, n), LoadUpTo(norm.bias + i, n)),
                  n);
      });
    }
  }
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_KERNELS_FUNCTIONS_H_
