// From a tile's sums to a product's output, while they are still in the first-level cache.
#ifndef LENGTHWISE_CORE_KERNELS_EPILOGUE_H_
#define LENGTHWISE_CORE_KERNELS_EPILOGUE_H_

#include <cstdint>

#include "core/kernels/elementwise.h"
#include "core/kernels/kernels.h"
#include "core/kernels/operands.h"
#include "core/kernels/span.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// What one block of the inputs adds to some of the output.
struct Sums {
  const Word* words;  // int32 for integer weights, and otherwise float32.
  int64_t stride;
  Span rows;
  Span columns;
  const RowScale* scales;  // For each of these rows.
  int64_t block;
  bool last_block;
};

// What turns the sums of one vector of outputs into floats.
template <typename Method>
class Columns {
 public:
  [[gnu::always_inline]] Columns(const Weights& weights, int64_t block, int64_t column) {
    const int64_t own = block * weights.panels * kLineWidth + column;
    if constexpr (Method::kQuantizes) total_ = Load(weights.output_sum + column);
    if constexpr (Method::kQuantizes) scale_ = Load(weights.output_scale + column);
    if constexpr (Method::kBalances) scale_ = Load(weights.output_scale + own);
    if constexpr (Method::kPairs) pair_sums_ = Load<Words>(weights.pair_sums + own);
  }

  // With a few rows, the product waits for memory, and would wait for each of these lines again.
  [[gnu::always_inline]] static void Fetch(const Weights& weights, int64_t block, Span columns) {
    for (int64_t column = columns.begin; column < columns.end; column += kLineWidth) {
      const int64_t own = block * weights.panels * kLineWidth + column;
      Prefetch(weights.bias + column);
      if constexpr (Method::kQuantizes) Prefetch(weights.output_sum + column);
      if constexpr (Method::kQuantizes) Prefetch(weights.output_scale + column);
      if constexpr (Method::kBalances) Prefetch(weights.output_scale + own);
      if constexpr (Method::kPairs) Prefetch(weights.pair_sums + own);
    }
  }

  // What one block adds to a row. In int8 it is still a number of steps.
  [[gnu::always_inline]] Floats Part(Words sums, const RowScale& row) const {
    if constexpr (Method::kPrecision == Precision::kInt16) {
      if constexpr (Method::kPairs) sums = sums - pair_sums_ - row.pair_sum;
      return __builtin_convertvector(BitCast<Ints>(sums), Floats) * scale_ * row.step;
    } else if constexpr (Method::kPairs) {
      const Floats rest = BitCast<Floats>(sums) - BitCast<Floats>(pair_sums_);
      return (rest - BitCast<float>(row.pair_sum)) * scale_ * row.step;
    } else if constexpr (Method::kQuantizes) {
      return __builtin_convertvector(BitCast<Ints>(sums), Floats);
    }
    return BitCast<Floats>(sums);
  }

  // From the sum of the parts.
  [[gnu::always_inline]] Floats Whole(Floats x, const RowScale& row, Floats bias) const {
    if constexpr (Method::kQuantizes)
      return Fma(Fma(-total_, Splat(row.zero), x), scale_ * row.step, bias);
    return x + bias;
  }

 private:
  Floats scale_ = {};
  Floats total_ = {};
  Words pair_sums_ = {};
};

// Until the last block, the output holds the sum so far. The bias comes after that: were a large
// one first, every step of the sum would round at its size.
template <typename Method>
void Finish(const Product& job, const Sums& given) {
  const Sums sums = given;
  const Bounds bounds(job.activation);
  const int64_t stride = job.output_stride;
  float* const corner = job.output + sums.rows.begin * stride + sums.columns.begin;
  const float* const added = job.residual ? job.residual + (corner - job.output) : nullptr;
  const auto finish = [&](bool first, bool last, bool adds,
                          bool bounded) __attribute__((always_inline)) {
    ForEachVector(sums.columns.size(), [&](int64_t i, int64_t n) __attribute__((always_inline)) {
      const Floats bias = Load(job.weights.bias + sums.columns.begin + i);
      const Columns<Method> columns(job.weights, sums.block, sums.columns.begin + i);
      for (int64_t row = 0, cell = i; row < sums.rows.size(); ++row, cell += stride) {
        Floats x = columns.Part(Load<Words>(sums.words + row * sums.stride + i), sums.scales[row]);
        if (!first) x += LoadUpTo(corner + cell, n);
        if (last) x = columns.Whole(x, sums.scales[row], bias);
        if (adds) x += LoadUpTo(added + cell, n);
        StoreUpTo(corner + cell, bounded ? bounds.Apply(x) : x, n);
      }
    });
  };
  // Each case gets a loop with no branch in it.
  const bool first = sums.block == 0;
  if (!sums.last_block)
    return first ? finish(true, false, false, false) : finish(false, false, false, false);
  if (added) {
    first ? finish(true, true, true, true) : finish(false, true, true, true);
  } else if (bounds.are_all() && job.activation != Activation::kNone) {
    first ? finish(true, true, false, true) : finish(false, true, false, true);
  } else {
    first ? finish(true, true, false, false) : finish(false, true, false, false);
  }
  if (bounds.are_all()) return;
  ActivateRows(job.activation, Method::kQuantizes || Method::kPrecision == Precision::kBfloat16,
               {corner, nullptr, corner, sums.columns.size(), sums.rows.size(), stride});
}

// Asks for what Finish will touch, so that it arrives while the tile is multiplied.
inline void PrefetchOutput(const Product& job, const Sums& sums) {
  for (int64_t row = sums.rows.begin; row < sums.rows.end; ++row) {
    for (int64_t column = sums.columns.begin; column < sums.columns.end; column += kLineWidth) {
      const int64_t cell = row * job.output_stride + column;
      Prefetch(job.output + cell);
      if (job.residual && sums.last_block) Prefetch(job.residual + cell);
    }
  }
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_EPILOGUE_H_
