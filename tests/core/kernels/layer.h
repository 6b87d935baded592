// A linear layer, both as plain numbers and laid out for the kernels.
#ifndef LENGTHWISE_TESTS_CORE_KERNELS_LAYER_H_
#define LENGTHWISE_TESTS_CORE_KERNELS_LAYER_H_

#include <cstdint>
#include <vector>

#include "core/kernels/kernels.h"
#include "core/kernels/matrix.h"
#include "tests/core/kernels/numbers.h"

namespace lengthwise::kernels {

// To the nearest, and ties to even.
uint16_t RoundToBfloat16(float value);

class TestLayer {
 public:
  // Whether int8 shifts and scales each input by an amount of its own.
  enum class Smoothing { kNone, kRandom };

  // `weight` is [outputs, inputs].
  TestLayer(Precision precision, Values weight, Values bias,
            Smoothing smoothing = Smoothing::kRandom);

  // Its outputs are about as large as its inputs.
  static TestLayer Random(Precision precision, int64_t depth, int64_t width, int seed = 0);

  int64_t depth() const { return layout_.inputs; }
  int64_t width() const { return layout_.outputs; }
  Weights weights() const;

  // From the weights as they were given, before any rounding.
  Exact Apply(const Exact& rows) const;
  Exact Apply(const Values& rows) const { return Apply(Exact(rows.begin(), rows.end())); }

 private:
  void Quantize(Smoothing smoothing);

  Values weight_;
  Values bias_;
  MatrixLayout layout_;
  std::vector<uint32_t> words_;
  Values padded_bias_;
  Values input_scale_;
  Values input_shift_;
  Values output_scale_;
  Values output_sum_;
};

}  // namespace lengthwise::kernels

#endif  // LENGTHWISE_TESTS_CORE_KERNELS_LAYER_H_
