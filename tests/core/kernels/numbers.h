// Inputs for the kernels, plain references in double precision, and comparisons with them.
#ifndef LENGTHWISE_TESTS_CORE_KERNELS_NUMBERS_H_
#define LENGTHWISE_TESTS_CORE_KERNELS_NUMBERS_H_

#include <cstdint>
#include <limits>
#include <map>
#include <vector>

#include "gtest/gtest.h"

#include "core/kernels/kernels.h"

namespace lengthwise::kernels {

// Tests give these exactly the size that a job needs, so that ASan sees an overrun.
using Values = std::vector<float>;
using Exact = std::vector<double>;

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInf = std::numeric_limits<float>::infinity();

// What an output holds beforehand. No kernel computes it, and it does not pass for NaN.
inline constexpr float kUnwritten = -7.7e37F;

// What might spoil a neighbour.
inline constexpr float kPoisons[] = {kNan, kInf, 1e30F};

inline constexpr Activation kEveryActivation[] = {
    Activation::kNone,      Activation::kRelu,     Activation::kRelu6,
    Activation::kGelu,      Activation::kGeluTanh, Activation::kSilu,
    Activation::kHardswish, Activation::kSigmoid,  Activation::kTanh};

// Normally distributed, and the same for the same count and seed.
Values Normal(int64_t count, int seed, float spread = 1);

template <typename T>
std::vector<T> Slice(const std::vector<T>& all, int64_t first, int64_t count) {
  return {all.begin() + first, all.begin() + first + count};
}

inline const float* DataOrNull(const Values& values) {
  return values.empty() ? nullptr : values.data();
}

// Most of the references' time is spent here, and the sanitizers are for the kernels.
template <typename Real, typename Left>
[[gnu::no_sanitize("address", "thread", "undefined")]] Real Dot(const Left* left,
                                                                const float* right,
                                                                int64_t right_stride,
                                                                int64_t count) {
  Real sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += static_cast<Real>(left[i]) * right[i * right_stride];
  return sum;
}

// What `compute` first returned for `key` at this place in the source. Every build is compared with
// the same reference, which takes longer than the build does.
template <typename Compute>
Exact Once(const std::vector<int64_t>& key, const Compute& compute) {
  static std::map<std::vector<int64_t>, Exact> known;
  if (!known.contains(key)) known[key] = compute();
  return known[key];
}

double Activated(Activation activation, double x);
Exact Normalized(Exact rows, int64_t width, const Norm& norm);

// An axis with `after` more padding at its end. The sweep's own `positions` is ignored.
Sweep Swept(Sweep sweep, int64_t after);

// Where a tap of an output reads its input, or -1 in the padding.
int64_t TapAt(const Sweep& sweep, int64_t position, int64_t tap);

// The largest finite size.
double Largest(const Exact& exact);

// Each is within `absolute + relative * |exact|`. An infinity or NaN must be matched by its like.
testing::AssertionResult Near(const Values& actual, const Exact& exact, double absolute,
                              double relative = 0);

// Any NaN counts as the same as any other.
testing::AssertionResult SameBits(const Values& actual, const Values& expected);

}  // namespace lengthwise::kernels

#endif  // LENGTHWISE_TESTS_CORE_KERNELS_NUMBERS_H_
