// A linear layer, both as plain numbers and laid out for the kernels.
#ifndef LENGTHWISE_TESTS_CORE_KERNELS_LAYER_H_
#define LENGTHWISE_TESTS_CORE_KERNELS_LAYER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "core/kernels/balanced_matrix.h"
#include "core/kernels/kernels.h"
#include "core/kernels/matrix.h"
#include "tests/core/kernels/numbers.h"

namespace lengthwise::kernels {

// To the nearest, and ties to even.
uint16_t RoundToBfloat16(float value);

// One of the ways in which the kernels multiply.
struct Arithmetic {
  Precision precision;
  bool pairs = false;
};

inline constexpr Arithmetic kFloat32 = {Precision::kFloat32};
inline constexpr Arithmetic kPairedFloat32 = {Precision::kFloat32, true};
inline constexpr Arithmetic kInt16 = {Precision::kInt16};
inline constexpr Arithmetic kPairedInt16 = {Precision::kInt16, true};
inline constexpr Arithmetic kBfloat16 = {Precision::kBfloat16};
inline constexpr Arithmetic kInt8 = {Precision::kInt8};

// Each is within the arithmetic's share of the largest exact value, or of `scale`.
testing::AssertionResult Within(const Values& actual, const Exact& exact, Arithmetic arithmetic,
                                std::optional<double> scale = {});

class TestLayer {
 public:
  // Whether int8 shifts and scales each input by an amount of its own.
  enum class Smoothing { kNone, kRandom };

  // `weight` is [outputs, inputs].
  TestLayer(Arithmetic arithmetic, Values weight, Values bias,
            Smoothing smoothing = Smoothing::kRandom);

  // Its outputs are about as large as its inputs.
  static TestLayer Random(Arithmetic arithmetic, int64_t depth, int64_t width, int seed = 0);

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
  bool pairs_;
  std::optional<BalancedMatrix> balanced_;
};

// `job` has what comes after the product.
Values Linear(const Kernels& kernels, const TestLayer& layer, const Values& input, Product job = {},
              Threads threads = {});

}  // namespace lengthwise::kernels

#endif  // LENGTHWISE_TESTS_CORE_KERNELS_LAYER_H_
