#include "tests/core/kernels/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

namespace lengthwise::kernels {

// Drawing each afresh would take longer than the kernels do.
Values Normal(int64_t count, int seed, float spread) {
  constexpr int kPoolBits = 14;
  static const Values pool = [] {
    std::mt19937 generator(0);
    std::normal_distribution<float> normal;
    Values drawn(1 << kPoolBits);
    for (float& value : drawn) value = normal(generator);
    return drawn;
  }();
  const float* const drawn = pool.data();
  Values values(count);
  float* const to = values.data();
  uint64_t state = (count * 1000 + seed) * 0x9e3779b97f4a7c15U;
  for (int64_t i = 0; i < count; ++i) {
    state = state * 6364136223846793005U + 1;
    to[i] = spread * drawn[state >> (64 - kPoolBits)];
  }
  return values;
}

double Activated(Activation activation, double x) {
  const auto sigmoid = [](double gate) { return 1 / (1 + std::exp(-gate)); };
  if (std::isnan(x)) return x;
  switch (activation) {
    case Activation::kNone:
      return x;
    case Activation::kRelu:
      return std::max(x, 0.0);
    case Activation::kRelu6:
      return std::clamp(x, 0.0, 6.0);
    case Activation::kGelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::kGeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case Activation::kSilu:
      return x * sigmoid(x);
    case Activation::kHardswish:
      return x * std::clamp(x + 3, 0.0, 6.0) / 6;
    case Activation::kSigmoid:
      return sigmoid(x);
    case Activation::kTanh:
      return std::tanh(x);
  }
  return kNan;
}

Exact Normalized(Exact rows, int64_t width, const Norm& norm) {
  for (size_t first = 0; first < rows.size(); first += width) {
    double* const row = &rows[first];
    double mean = 0;
    double variance = 0;
    for (int64_t i = 0; i < width && norm.centres; ++i) mean += row[i] / width;
    for (int64_t i = 0; i < width; ++i) variance += (row[i] - mean) * (row[i] - mean) / width;
    for (int64_t i = 0; i < width; ++i) {
      row[i] = (row[i] - mean) / std::sqrt(variance + norm.epsilon);
      if (norm.weight) row[i] *= norm.weight[i];
      if (norm.bias) row[i] += norm.bias[i];
    }
  }
  return rows;
}

Sweep Swept(Sweep sweep, int64_t after) {
  const int64_t reach = sweep.dilation * (sweep.taps - 1) + 1;
  sweep.positions = (sweep.padding + sweep.size + after - reach) / sweep.stride + 1;
  return sweep;
}

int64_t TapAt(const Sweep& sweep, int64_t position, int64_t tap) {
  const int64_t at = position * sweep.stride - sweep.padding + tap * sweep.dilation;
  return at >= 0 && at < sweep.size ? at : -1;
}

double Largest(const Exact& exact) {
  double largest = 0;
  for (const double value : exact) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

testing::AssertionResult Near(const Values& actual, const Exact& exact, double absolute,
                              double relative) {
  if (actual.size() != exact.size())
    return testing::AssertionFailure() << actual.size() << " values, not " << exact.size();
  for (size_t i = 0; i < exact.size(); ++i) {
    const double ours = actual[i];
    const double right = exact[i];
    const double limit = absolute + relative * std::abs(right);
    if (std::isfinite(right) ? std::abs(ours - right) <= limit
                             : ours == right || (std::isnan(ours) && std::isnan(right)))
      continue;
    return testing::AssertionFailure()
           << "value " << i << " is " << ours << ", not within " << limit << " of " << right;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult SameBits(const Values& actual, const Values& expected) {
  if (actual.size() != expected.size())
    return testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::bit_cast<uint32_t>(actual[i]) == std::bit_cast<uint32_t>(expected[i])) continue;
    if (std::isnan(actual[i]) && std::isnan(expected[i])) continue;
    return testing::AssertionFailure()
           << "value " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace lengthwise::kernels
