// From a tile's sums to a product's output, while they are still in the first-level cache.
#ifndef LENGTHWISE_KERNELS_EPILOGUE_H_
#define LENGTHWISE_KERNELS_EPILOGUE_H_

#include <cstdint>

#include "functions.h"
#include "kernels.h"
#include "operands.h"
#include "vector.h"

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
template <bool kQuantized, Activation kActivation>
void Finish(const Product& job, const Sums& given) {
  const Sums sums = given;
  const int64_t stride = job.output_stride;
  for (int64_t column = sums.columns.begin; column < sums.columns.end; column += kLanes) {
    const int64_t count = sums.columns.end - column;
    const Word* const words = sums.words + column - sums.columns.begin;
    float* const output = job.output + sums.rows.begin * stride + column;
    const float* const residual =
        job.residual ? job.residual + sums.rows.begin * stride + column : nullptr;
    const Floats bias = Load(job.weights.bias + column);
    const Floats scale = kQuantized ? Load(job.weights.output_scale + column) : Floats{};
    const Floats total = kQuantized ? Load(job.weights.output_sum + column) : Floats{};
    for (int64_t row = 0; row < sums.rows.size(); ++row) {
      const Ints bits = Load<Ints>(words + row * sums.stride);
      Floats x = kQuantized ? __builtin_convertvector(bits, Floats) : BitCast<Floats>(bits);
      if (!sums.first_block) x += LoadUpTo(output + row * stride, count);
      if (sums.last_block) {
        if constexpr (kQuantized) {
          const Quantization& own = sums.quantizations[row];
          x = Fma(Fma(-total, Splat(own.zero), x), scale * own.step, bias);
        } else {
          x += bias;
        }
        if (residual) x += LoadUpTo(residual + row * stride, count);
        x = Activate<kActivation>(x);
      }
      StoreUpTo(output + row * stride, x, count);
    }
  }
}

using Epilogue = void (*)(const Product&, const Sums&);

template <bool kQuantized>
Epilogue EpilogueFor(Activation activation) {
  constexpr Epilogue kByActivation[] = {
      Finish<kQuantized, Activation::kNone>, Finish<kQuantized, Activation::kRelu>,
      Finish<kQuantized, Activation::kGelu>, Finish<kQuantized, Activation::kGeluTanh>,
      Finish<kQuantized, Activation::kSilu>};
  return kByActivation[static_cast<int>(activation)];
}

// Asks for what Finish will touch, so that it arrives while the tile is multiplied.
inline void PrefetchOutput(const Product& job, const Sums& sums) {
  for (int64_t row = sums.rows.begin; row < sums.rows.end; ++row) {
    for (int64_t column = sums.columns.begin; column < sums.columns.end; column += kLineWidth) {
      const int64_t cell = row * job.output_stride + column;
      Prefetch(job.output + cell);
      if (job.residual && sums.last_block)
        Prefetch(job.residual + cell);
    }
  }
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_KERNELS_EPILOGUE_H_
