// From a tile's sums to a product's output, while they are still in the first-level cache.
#ifndef LENGTHWISE_CORE_KERNELS_EPILOGUE_H_
#define LENGTHWISE_CORE_KERNELS_EPILOGUE_H_

#include <cstdint>
#include <utility>

#include "core/kernels/functions.h"
#include "core/kernels/kernels.h"
#include "core/kernels/operands.h"
#include "core/kernels/span.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// What one block of the inputs adds to some of the output.
struct Sums {
  const Word* words;  // int32 if quantized, and otherwise float32.
  int64_t stride;
  Span rows;
  Span columns;
  const Quantization* quantizations;  // For each of these rows.
  bool first_block;
  bool last_block;
};

// Until the last block, the output holds the sum so far. The bias comes after that: were a large
// one first, every step of the sum would round at its size.
template <Precision kPrecision, Activation kActivation>
void Finish(const Product& job, const Sums& given) {
  constexpr bool kQuantized = kPrecision == Precision::kInt8;
  const Sums sums = given;
  const int64_t stride = job.output_stride;
  const int64_t corner = sums.rows.begin * stride + sums.columns.begin;
  const auto finish = [&](int64_t i, int64_t count, bool first, bool last,
                          bool adds) __attribute__((always_inline)) {
    const int64_t column = sums.columns.begin + i;
    float* const output = job.output + corner + i;
    const float* const residual = adds ? job.residual + corner + i : nullptr;
    const Floats bias = Load(job.weights.bias + column);
    const Floats scale = kQuantized ? Load(job.weights.output_scale + column) : Floats{};
    const Floats total = kQuantized ? Load(job.weights.output_sum + column) : Floats{};
    for (int64_t row = 0; row < sums.rows.size(); ++row) {
      const Ints bits = Load<Ints>(sums.words + row * sums.stride + i);
      Floats x = kQuantized ? __builtin_convertvector(bits, Floats) : BitCast<Floats>(bits);
      if (!first) x += LoadUpTo(output + row * stride, count);
      if (last) {
        if constexpr (kQuantized) {
          const Quantization& own = sums.quantizations[row];
          x = Fma(Fma(-total, Splat(own.zero), x), scale * own.step, bias);
        } else {
          x += bias;
        }
        if (adds) x += LoadUpTo(residual + row * stride, count);
        x = Activate<kActivation, /*kCoarse=*/kPrecision != Precision::kFloat32>(x);
      }
      StoreUpTo(output + row * stride, x, count);
    }
  };
  ForEachVector(sums.columns.size(), [&](int64_t i, int64_t count) __attribute__((always_inline)) {
    // The commonest case gets a loop with no branch in it.
    if (sums.first_block && sums.last_block && job.residual == nullptr)
      return finish(i, count, true, true, false);
    finish(i, count, sums.first_block, sums.last_block, job.residual != nullptr);
  });
}

using Epilogue = void (*)(const Product&, const Sums&);

template <Precision kPrecision>
Epilogue EpilogueFor(Activation activation) {
  return [&]<int... kNumber>(std::integer_sequence<int, kNumber...>) {
    static constexpr Epilogue kByActivation[] = {
        Finish<kPrecision, static_cast<Activation>(kNumber)>...};
    return kByActivation[static_cast<int>(activation)];
  }(std::make_integer_sequence<int, kActivations>());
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
