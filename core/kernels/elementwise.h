// Activations and rotary embeddings of floats that lie side by side.
#ifndef LENGTHWISE_CORE_KERNELS_ELEMENTWISE_H_
#define LENGTHWISE_CORE_KERNELS_ELEMENTWISE_H_

#include <cstdint>
#include <utility>

#include "core/kernels/functions.h"
#include "core/kernels/kernels.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

template <Activation kActivation>
void ActivateWith(const float* input, const float* times, float* output, int64_t count) {
  ForEachVector(count, [&](int64_t i, int64_t n) __attribute__((always_inline)) {
    const Floats x = Activate<kActivation>(LoadUpTo(input + i, n));
    StoreUpTo(output + i, times ? x * LoadUpTo(times + i, n) : x, n);
  });
}

inline void ActivateAll(Activation activation, const float* input, const float* times,
                        float* output, int64_t count) {
  [&]<int... kNumber>(std::integer_sequence<int, kNumber...>) {
    static constexpr void (*kByActivation[])(const float*, const float*, float*, int64_t) = {
        ActivateWith<static_cast<Activation>(kNumber)>...};
    kByActivation[static_cast<int>(activation)](input, times, output, count);
  }(std::make_integer_sequence<int, kActivations>());
}

// It rounds both products, and so gives the bits that PyTorch's separate steps give.
inline void Rotate(const float* input, const float* cosines, const float* sines, float* output,
                   int64_t width) {
  const int64_t half = width / 2;
  ForEachVector(half, [&](int64_t i, int64_t n) {
    const int64_t j = half + i;
    const Floats a = LoadUpTo(input + i, n);
    const Floats b = LoadUpTo(input + j, n);
    StoreUpTo(output + i, a * LoadUpTo(cosines + i, n) - b * LoadUpTo(sines + i, n), n);
    StoreUpTo(output + j, b * LoadUpTo(cosines + j, n) + a * LoadUpTo(sines + j, n), n);
  });
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_ELEMENTWISE_H_
