// The exponential and the activations. Each keeps a NaN.
#ifndef LENGTHWISE_CORE_KERNELS_FUNCTIONS_H_
#define LENGTHWISE_CORE_KERNELS_FUNCTIONS_H_

#include <cstdint>

#include "core/kernels/bundle.h"
#include "core/kernels/kernels.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

inline constexpr float kLog2E = 1.44269504F;

// Adding this to a float below 2^22 rounds it to a whole number, and leaves that in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

inline constexpr float kWithExponentBias = kRounder + 127;

// 2^n, from n + kWithExponentBias.
inline Floats PowerOfTwo(Floats biased) { return BitCast<Floats>(BitCast<Words>(biased) << 23); }

// Highest power first. Here and below, X is Floats or Bundle.
template <typename X, typename... Rest>
[[gnu::always_inline]] inline X Polynomial(X x, float first, Rest... rest) {
  X sum = Each([&](Floats /*x*/) { return Splat(first); }, x);
  ((sum = Each([&](Floats s, Floats v) { return Fma(s, v, Splat(rest)); }, sum, x)), ...);
  return sum;
}

// 2^x for x from -126 to 127. The polynomial is a minimax fit, with a relative error of 1e-7.
template <typename X>
[[gnu::always_inline]] inline X Exp2(X x) {
  const X whole = Each([](Floats v) { return v + kWithExponentBias; }, x);
  const X fraction = Each([](Floats v, Floats w) { return v - (w - kWithExponentBias); }, x, whole);
  return Each([](Floats w, Floats rest) { return PowerOfTwo(w) * rest; }, whole,
              Polynomial(fraction, 0.00132647387F, 0.00967151667F, 0.0555073375F, 0.24022242F,
                         0.693146978F, 1.0F));
}

// 2^x for x <= 0. It is exactly 0 below 2^-60, which keeps later products clear of the slow
// subnormal numbers.
template <typename X>
[[gnu::always_inline]] inline X Decay(X x) {
  return Each([](Floats v, Floats power) { return v < -60.0F ? Floats{} : power; }, x, Exp2(x));
}

inline Floats Abs(Floats x) { return BitCast<Floats>(BitCast<Ints>(x) & INT32_MAX); }

// x Phi(x) = max(x, 0) - |x| Phi(-|x|). The polynomial is a minimax fit of log2 Phi(-|x|), which
// leaves the result within 1.3e-7 and needs no division.
template <typename X>
[[gnu::always_inline]] inline X Gelu(X x) {
  const X size = Each([](Floats v) { return Min(Abs(v), Splat(6)); }, x);
  const X tail = Exp2(Polynomial(size, 2.65734789e-5F, -0.00071101268F, 0.00788567612F,
                                 -0.0531052168F, -0.459001827F, -1.15112768F, -1.0F));
  return Each([](Floats v, Floats s, Floats t) { return Fma(-s, t, Max(Floats{}, v)); }, x, size,
              tail);
}

inline Floats Square(Floats x) { return x * x; }

// Within 2e-4, in half the steps: for layers whose weights have only 8 bits of precision. The
// polynomial is a minimax fit of (Phi(x) - 1/2) / x that takes Phi to 0 and 1 at the ends.
template <typename X>
[[gnu::always_inline]] inline X CoarseGelu(X x) {
  const X inner = Each([](Floats v) { return Max(Min(v, Splat(4)), Splat(-4)); }, x);
  return Each([](Floats v, Floats i, Floats slope) { return v * Fma(i, slope, Splat(0.5F)); }, x,
              inner,
              Polynomial(Each(Square, inner), 2.26821694e-8F, -1.59428152e-6F, 4.7888886e-5F,
                         -0.000813616478F, 0.0087721297F, -0.0645781569F, 0.397894058F));
}

// x * sigmoid(gate), which is 0 where Decay would be. 2^128 comes out as an infinity.
template <typename X>
[[gnu::always_inline]] inline X Gated(X x, X gate) {
  const X power = Each(
      [](Floats g) { return g < -60 / kLog2E ? Splat(128) : Max(g * -kLog2E, Splat(-60)); }, gate);
  return Each([](Floats v, Floats p) { return v / (1.0F + p); }, x, Exp2(power));
}

// e^x = power * (1 + excess), where `power` is a power of two.
struct Exponential {
  Floats power;
  Floats excess;
};

// Just above the logarithm of the least normal float.
inline constexpr float kLeastExponent = -87.3F;

// For x <= 0, of which kLeastExponent is the least that counts. Exp2(x * kLog2E) is quicker, but
// rounding that product costs a digit by x = -20, and the excess is lost in the 1 near x = 0.
inline Exponential ExponentialOf(Floats x) {
  // ln 2 in two parts, the first so short that its product is exact.
  constexpr float kLn2High = 0x1.63p-1F;
  constexpr float kLn2Low = -2.12194440e-4F;
  x = Max(Splat(kLeastExponent), x);
  const Floats biased = Fma(x, Splat(kLog2E), Splat(kWithExponentBias));
  const Floats whole = biased - kWithExponentBias;
  const Floats rest = Fma(whole, Splat(-kLn2Low), Fma(whole, Splat(-kLn2High), x));
  return {.power = PowerOfTwo(biased),
          .excess = rest * Polynomial(rest, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24,
                                      1.0F / 6, 0.5F, 1.0F)};
}

// It is 0 where it would be subnormal.
inline Floats Sigmoid(Floats x) {
  const auto [power, excess] = ExponentialOf(-Abs(x));
  const Floats decay = Fma(power, excess, power);
  return x < kLeastExponent ? Floats{} : (x < 0.0F ? decay : Splat(1)) / (1.0F + decay);
}

// tanh |x| = -m / (2 + m), where m = e^(-2 |x|) - 1.
inline Floats Tanh(Floats x) {
  const auto [power, excess] = ExponentialOf(Abs(x) * -2.0F);
  const Floats m = Fma(power, excess, power - 1.0F);
  return BitCast<Floats>(BitCast<Ints>(Abs(m / (2.0F + m))) | (BitCast<Ints>(x) & INT32_MIN));
}

inline Floats Relu6(Floats x) { return Min(Splat(6), Max(Floats{}, x)); }

inline Floats Relu(Floats x) { return Max(Floats{}, x); }
inline Floats Hardswish(Floats x) { return x * (Relu6(x + 3.0F) * (1.0F / 6)); }

template <Activation kActivation, bool kCoarse = false, typename X>
[[gnu::always_inline]] inline X Activate(X x) {
  if constexpr (kActivation == Activation::kRelu) return Each(Relu, x);
  if constexpr (kActivation == Activation::kRelu6) return Each(Relu6, x);
  if constexpr (kActivation == Activation::kHardswish) return Each(Hardswish, x);
  if constexpr (kActivation == Activation::kSigmoid) return Each(Sigmoid, x);
  if constexpr (kActivation == Activation::kTanh) return Each(Tanh, x);
  if constexpr (kActivation == Activation::kGelu) return kCoarse ? CoarseGelu(x) : Gelu(x);
  if constexpr (kActivation == Activation::kSilu) return Gated(x, x);
  if constexpr (kActivation == Activation::kGeluTanh) {
    constexpr float kSlope = 1.59576912F;  // 2 sqrt(2 / pi)
    return Gated(
        x, Each([](Floats v) { return v * Polynomial(v * v, kSlope * 0.044715F, kSlope); }, x));
  }
  return x;
}

inline constexpr int kActivations = static_cast<int>(Activation::kTanh) + 1;

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_FUNCTIONS_H_
