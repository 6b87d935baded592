// The register tile that every kernel is built from. It uses the compiler's vector types, so one
// source serves AVX2, SSE and NEON. source.py defines LENGTHWISE_LANES and joins these files.

namespace lengthwise::kernels {

constexpr int kLanes = LENGTHWISE_LANES;
constexpr int kLineWidth = 2 * kLanes;

using Vec = float __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
using IntVec = int32_t __attribute__((vector_size(4 * kLanes), aligned(4)));

// One row of a tile.
struct __attribute__((may_alias)) Line {
  Vec low;
  Vec high;
};

// A matrix that is read one number at a time.
struct Strided {
  const float* data;
  int64_t row_stride;
  int64_t column_stride;
};

// sums [kRows, kLineWidth] += left [kRows, depth] x right [depth, kLineWidth].
// With kPrefetch, also asks the cache for the `depth` lines that follow `right`.
template <int kRows, bool kPrefetch = false>
[[gnu::always_inline]] inline void Accumulate(Strided left, const Line* right, int64_t depth,
                                              Line (&sums)[kRows]) {
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k) {
    const Vec low = right[k].low;
    const Vec high = right[k].high;
    if constexpr (kPrefetch) __builtin_prefetch(right + depth + k, 0, 2);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const float factor = left.data[row * left.row_stride + k * left.column_stride];
      sums[row].low += factor * low;
      sums[row].high += factor * high;
    }
  }
}

[[gnu::always_inline]] inline Vec Max(Vec a, Vec b) { return a > b ? a : b; }

// 2^x for x <= 0, to about one part in 10^7. Stops falling at 2^-60, which keeps products with
// the result clear of the slow subnormal numbers. NaN stays NaN.
[[gnu::always_inline]] inline Vec Exp2(Vec x) {
  x = Max(Vec{} - 60.0F, x);
  // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
  const Vec shifted = x + 12582912.0F;
  const Vec f = x - (shifted - 12582912.0F);
  // The Taylor series of 2^f, where |f| <= 0.5.
  Vec series = f * 1.5403530e-4F + 1.3333558e-3F;
  series = series * f + 9.6181291e-3F;
  series = series * f + 5.5504109e-2F;
  series = series * f + 2.4022651e-1F;
  series = series * f + 6.9314718e-1F;
  series = series * f + 1.0F;
  return series * reinterpret_cast<Vec>((reinterpret_cast<IntVec>(shifted) + 127) << 23);
}

constexpr float kLog2E = 1.44269504F;

[[gnu::always_inline]] inline int64_t RoundUp(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace lengthwise::kernels
