// Scales one block of a row of inputs, or of an output's weights, to a set Euclidean norm.
//
// In float32 the norm is near 1, so that pairs add inputs to weights of their own size. In int16
// it is as large as lets no product of two such rows overflow, by the Cauchy-Schwarz inequality.
#ifndef LENGTHWISE_CORE_KERNELS_BALANCE_H_
#define LENGTHWISE_CORE_KERNELS_BALANCE_H_

#include <cfloat>
#include <cstdint>
#include <type_traits>

#include "core/kernels/functions.h"
#include "core/kernels/kernels.h"
#include "core/kernels/operands.h"
#include "core/kernels/span.h"
#include "core/kernels/tile.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// The root of 2^31 is 46,340.95, and rounding a block's 256 numbers adds at most 8.
inline constexpr float kInt16Norm = 46'300;

// A pair adds one of each, which must fit 16 bits. Inputs have the larger outliers.
inline constexpr float kLargestInput = 20'480;
inline constexpr float kLargestWeight = 32'767 - kLargestInput;

// The numbers from[i] * factors[i].
struct Block {
  [[gnu::always_inline]] Floats At(int64_t i, int64_t lanes) const {
    return LoadUpTo(from + i, lanes) * LoadUpTo(factors + i, lanes);
  }

  const float* from;
  const float* factors;
  int64_t count;
  float most;  // How large an int16 may be.
};

struct Size {
  float norm;  // Not finite if a number is not.
  float largest;
};

// For numbers whose squares float32 cannot hold.
[[gnu::cold]] inline float NormInDouble(const Block& block) {
  double squares = 0;
  for (int64_t i = 0; i < block.count; ++i) {
    const double x = block.from[i] * block.factors[i];
    squares += x * x;
  }
  return static_cast<float>(__builtin_sqrt(squares));
}

[[gnu::always_inline]] inline Size SizeOf(const Block& block) {
  Floats largest = {};
  const float squares = Sum(block.count, [&](int64_t i, int64_t lanes) {
    const Floats x = block.At(i, lanes);
    largest = Max(Abs(x), largest);
    return x * x;
  })[0];
  const float most = Reduce<Max>(largest)[0];
  const bool fits = (squares > 0x1p-80F && squares <= FLT_MAX) || (most == 0 && squares == 0);
  return {.norm = fits ? __builtin_sqrtf(squares) : NormInDouble(block), .largest = most};
}

// A float32 holds the reciprocals of the steps between these.
inline constexpr float kLeastStep = 0x1p-126F;
inline constexpr float kGreatestStep = 0x1p126F;

// Within a factor of the root of 2.
inline float NearestPowerOfTwo(float x) {
  return BitCast<float>(BitCast<uint32_t>(x * 1.41421356F) & 0x7f800000U);
}

// Both write whole vectors, which end with zeros. A block of zeros gets a step of 0, so that its
// products are exactly 0. The step is a power of two here, and so nothing is rounded.
inline RowScale Balance(const Block block, float* to) {
  const float norm = SizeOf(block).norm;
  const bool is_wild = !(norm < kGreatestStep);
  const float step = is_wild ? 1 : NearestPowerOfTwo(norm < kLeastStep ? kLeastStep : norm);
  const float factor = 1 / step;
  ForEachVector(block.count,
                [&](int64_t i, int64_t lanes) { Store(to + i, block.At(i, lanes) * factor); });
  return {.step = norm == 0 ? 0 : step, .is_wild = is_wild};
}

inline RowScale Balance(const Block block, int16_t* to) {
  const auto [norm, largest] = SizeOf(block);
  const float by_norm = norm * (1 / kInt16Norm);
  const float by_largest = largest / block.most;
  const float exact = by_norm < by_largest ? by_largest : by_norm;
  const float step = exact < kLeastStep ? kLeastStep : exact;
  const Floats factor = Splat(1 / step);
  ForEachVector(block.count, [&](int64_t i, int64_t lanes) {
    const Floats rounded = block.At(i, lanes) * factor + kRounder;
    Store(to + i, __builtin_convertvector(BitCast<Ints>(rounded), VectorOf<int16_t>));
  });
  return {.step = step + norm * 0};
}

// What multiplying in pairs adds to every sum of this row: see VectorUnit. It reads up to a line
// past the last.
template <typename Operand>
Word PairSum(const Word* row, int64_t lines) {
  const auto paired = static_cast<int32_t>(lines / 3 * 3);
  // Of the lines from i on, those that are the first of a pair.
  const auto firsts = [&](int64_t i) __attribute__((always_inline)) {
    static constexpr int32_t kEveryThird[kLineWidth + 2] = {-1, 0, 0, -1, 0, 0, -1, 0, 0,
                                                            -1, 0, 0, -1, 0, 0, -1, 0, 0};
    const Ints inside = LaneNumbers() < paired - static_cast<int32_t>(i);
    return BitCast<Words>(Load<Ints>(kEveryThird + static_cast<uint32_t>(i) % 3) & inside);
  };
  if constexpr (std::is_same_v<Operand, float>) {
    return BitCast<Word>(Sum(paired, [&](int64_t i, int64_t /*count*/) {
      return BitCast<Floats>(BitCast<Words>(Load(row + i) * Load(row + i + 1)) & firsts(i));
    })[0]);
  } else {
    Words sums = {};
    for (int64_t i = 0; i < paired; i += kLanes)
      sums = DotInt16::Add(sums, Load<Words>(row + i) & firsts(i), Load<Words>(row + i + 1));
    return Reduce<[](Words a, Words b) { return a + b; }>(sums)[0];
  }
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_BALANCE_H_
