#include "tests/core/kernels/layer.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <utility>

namespace lengthwise::kernels {

uint16_t RoundToBfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

TestLayer::TestLayer(Precision precision, Values weight, Values bias, Smoothing smoothing)
    : weight_(std::move(weight)),
      bias_(std::move(bias)),
      layout_(precision, bias_.size(), weight_.size() / bias_.size()),
      words_(layout_.words()),
      padded_bias_(layout_.padded_outputs()) {
  std::ranges::copy(bias_, padded_bias_.begin());
  if (precision == Precision::kInt8) {
    Quantize(smoothing);
  } else if (precision == Precision::kBfloat16) {
    std::vector<uint16_t> rounded(weight_.size());
    std::transform(weight_.begin(), weight_.end(), rounded.begin(), RoundToBfloat16);
    layout_.LayOut(rounded.data(), words_.data());
  } else {
    layout_.LayOut(weight_.data(), words_.data());
  }
}

TestLayer TestLayer::Random(Precision precision, int64_t depth, int64_t width, int seed) {
  return {precision, Normal(width * depth, seed + 100, 1 / std::sqrt(depth)),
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
  return {.words = words_.data(),
          .precision = layout_.precision,
          .blocks = layout_.blocks,
          .panels = layout_.panels,
          .lines = layout_.lines,
          .bias = padded_bias_.data(),
          .input_scale = input_scale_.data(),
          .input_shift = input_shift_.data(),
          .output_scale = output_scale_.data(),
          .output_sum = output_sum_.data()};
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

}  // namespace lengthwise::kernels
