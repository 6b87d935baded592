// Activations and rotary embeddings of floats that lie side by side.
#ifndef LENGTHWISE_CORE_KERNELS_ELEMENTWISE_H_
#define LENGTHWISE_CORE_KERNELS_ELEMENTWISE_H_

#include <cstdint>
#include <utility>

#include "core/kernels/functions.h"
#include "core/kernels/kernels.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// output = activation(input) * times, in rows that lie `stride` apart in all three.
struct ActivationRows {
  const float* input;
  const float* times;  // May be null.
  float* output;
  int64_t width;
  int64_t count = 1;
  int64_t stride = 0;
};

template <Activation kActivation, bool kCoarse>
void ActivateWith(const ActivationRows& given) {
  const ActivationRows rows = given;
  const auto store = [&](int64_t i, Floats x, int64_t n) __attribute__((always_inline)) {
    StoreUpTo(rows.output + i, rows.times ? x * LoadUpTo(rows.times + i, n) : x, n);
  };
  for (int64_t row = 0; row < rows.count; ++row) {
    int64_t i = row * rows.stride;
    const int64_t end = i + rows.width;
    for (; i + kBundled * kLanes <= end; i += kBundled * kLanes) {
      const Bundle x = Activate<kActivation, kCoarse>(
          BundleOf([&](int part) { return Load(rows.input + i + part * kLanes); }));
#pragma GCC unroll 4
      for (int part = 0; part < kBundled; ++part) store(i + part * kLanes, x.parts[part], kLanes);
    }
    for (; i < end; i += kLanes)
      store(i, Activate<kActivation, kCoarse>(LoadUpTo(rows.input + i, end - i)), end - i);
  }
}

inline void ActivateRows(Activation activation, bool coarse, const ActivationRows& rows) {
  if (coarse && activation == Activation::kGelu) return ActivateWith<Activation::kGelu, true>(rows);
  [&]<int... kNumber>(std::integer_sequence<int, kNumber...>) {
    static constexpr void (*kByActivation[])(const ActivationRows&) = {
        ActivateWith<static_cast<Activation>(kNumber), false>...};
    kByActivation[static_cast<int>(activation)](rows);
  }(std::make_integer_sequence<int, kActivations>());
}

inline void ActivateAll(Activation activation, const float* input, const float* times,
                        float* output, int64_t count) {
  ActivateRows(activation, /*coarse=*/false, {input, times, output, count});
}

// The cheap activations are bounds, which a kernel applies to its results before it stores them.
// It applies the others afterwards, while the results are in the cache.
class Bounds {
 public:
  explicit Bounds(Activation activation)
      : low_(activation == Activation::kRelu || activation == Activation::kRelu6 ? 0 : -kInfinity),
        high_(activation == Activation::kRelu6 ? 6 : kInfinity),
        are_all_(activation == Activation::kNone || low_ == 0) {}

  [[gnu::always_inline]] Floats Apply(Floats x) const {
    return Min(Splat(high_), Max(Splat(low_), x));
  }

  // Whether nothing is left of the activation.
  bool are_all() const { return are_all_; }

 private:
  float low_;
  float high_;
  bool are_all_;
};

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
