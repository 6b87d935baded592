#include "tests/core/kernels/layer.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <stdexcept>
#include <utility>

namespace lengthwise::kernels {

uint16_t RoundToBfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

testing::AssertionResult Within(const Values& actual, const Exact& exact, Arithmetic arithmetic,
                                std::optional<double> scale) {
  // In the order of Precision. bfloat16 rounds two factors, each by up to 2^-8, and int8 rounds
  // them to 1 part in 254 of their row's range. int16 must do as well as float16 stores a number.
  constexpr double kLimits[] = {2e-6, 0x1p-7, 2e-2, 0x1p-11};
  const auto precision = static_cast<int>(arithmetic.precision);
  return Near(actual, exact, kLimits[precision] * scale.value_or(Largest(exact)))
         << " in precision " << precision << (arithmetic.pairs ? ", in pairs" : "");
}

TestLayer::TestLayer(Arithmetic arithmetic, Values weight, Values bias, Smoothing smoothing)
    : weight_(std::move(weight)),
      bias_(std::move(bias)),
      layout_(arithmetic.precision, bias_.size(), weight_.size() / bias_.size(), arithmetic.pairs),
      words_(layout_.words()),
      padded_bias_(layout_.padded_outputs()),
      pairs_(arithmetic.pairs) {
  const Precision precision = arithmetic.precision;
  std::ranges::copy(bias_, padded_bias_.begin());
  if (precision == Precision::kInt8) {
    Quantize(smoothing);
  } else if (precision == Precision::kBfloat16) {
    std::vector<uint16_t> rounded(weight_.size());
    std::transform(weight_.begin(), weight_.end(), rounded.begin(), RoundToBfloat16);
    layout_.LayOut(rounded.data(), words_.data());
  } else if (precision == Precision::kInt16 || pairs_) {
    balanced_ = BalancedMatrix::Of(layout_, weight_.data());
    if (!balanced_) throw std::invalid_argument("these weights cannot be balanced");
    balanced_->LayOut(weight_.data(), words_.data());
  } else {
    layout_.LayOut(weight_.data(), words_.data());
  }
}

TestLayer TestLayer::Random(Arithmetic arithmetic, int64_t depth, int64_t width, int seed) {
  return {arithmetic, Normal(width * depth, seed + 100, 1 / std::sqrt(depth)),
          Normal(width, seed + 200)};
}

// Each input is quantized as (x - centre) / spread, which the weights and the bias undo.
void TestLayer::Quantize(Smoothing smoothing) {
  const int64_t inputs = depth();
  Values centres(inputs, 0);
  Values spreads(inputs, 1);
  input_scale_ = input_shift_ = Values(layout_.padded_inputs());
  output_scale_ = output_sum_ = Values(layout_.padded_outputs());
  for (int64_t i = 0; i < inputs; ++i) {
    if (smoothing == Smoothing::kRandom) {
      centres[i] = (i * 37 + 11) % 101 / 404.0F;
      spreads[i] = 0.75F + (i * 59 + 23) % 103 / 206.0F;
    }
    input_scale_[i] = 1 / spreads[i];
    input_shift_[i] = -centres[i] / spreads[i];
  }
  std::vector<int8_t> integers(weight_.size());
  for (int64_t output = 0; output < width(); ++output) {
    const float* const row = &weight_[output * inputs];
    float scale = FLT_MIN;
    for (int64_t i = 0; i < inputs; ++i)
      scale = std::max(scale, std::abs(row[i] * spreads[i]) / 127);
    double bias = bias_[output];
    for (int64_t i = 0; i < inputs; ++i) {
      const float integer = std::round(row[i] * spreads[i] / scale);
      integers[output * inputs + i] = static_cast<int8_t>(integer);
      output_sum_[output] += integer;
      bias += static_cast<double>(row[i]) * centres[i];
    }
    output_scale_[output] = scale;
    padded_bias_[output] = static_cast<float>(bias);
  }
  layout_.LayOut(integers.data(), words_.data());
}

Weights TestLayer::weights() const {
  const Weights plain = {.words = words_.data(),
                         .precision = layout_.precision,
                         .blocks = layout_.blocks,
                         .panels = layout_.panels,
                         .lines = layout_.lines,
                         .bias = padded_bias_.data(),
                         .input_scale = input_scale_.data(),
                         .output_scale = output_scale_.data(),
                         .input_shift = input_shift_.data(),
                         .output_sum = output_sum_.data()};
  return balanced_ ? balanced_->Scaled(plain, pairs_) : plain;
}

Exact TestLayer::Apply(const Exact& rows) const {
  const int64_t inputs = depth();
  const int64_t outputs = width();
  Exact result(rows.size() / inputs * outputs);
  for (size_t cell = 0; cell < result.size(); ++cell) {
    result[cell] =
        bias_[cell % outputs] +
        Dot<double>(&rows[cell / outputs * inputs], &weight_[cell % outputs * inputs], 1, inputs);
  }
  return result;
}

Values Linear(const Kernels& kernels, const TestLayer& layer, const Values& input, Product job,
              Threads threads) {
  job.input = input.data();
  job.weights = layer.weights();
  job.depth = layer.depth();
  job.rows = input.size() / layer.depth();
  job.output_stride = job.width = layer.width();
  Values output(job.rows * job.width, kUnwritten);
  job.output = output.data();
  kernels.multiply(job, threads);
  return output;
}

}  // namespace lengthwise::kernels
