#include "core/tasks/scores.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <tuple>

#include "core/annotation/dtype.h"

namespace lengthwise {
namespace {

void Softmax(std::span<float> values) {
  if (values.empty()) return;
  const float most = std::ranges::max(values);
  double sum = 0;
  for (float& value : values) sum += value = std::exp(value - most);
  for (float& value : values) value = static_cast<float>(value / sum);
}

// Never 0, so that it can divide.
double Magnitude(std::span<const float> values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return std::max(std::sqrt(squares), 1e-12);
}

template <typename Value>
std::vector<size_t> RankValues(std::span<const Value> values, size_t count) {
  std::vector<size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](size_t index) {
    const bool is_nan = std::isnan(values[index]);
    return std::tuple(is_nan, is_nan ? 0 : -values[index], index);
  };
  const auto end = order.begin() + static_cast<ptrdiff_t>(std::min(count, order.size()));
  std::ranges::partial_sort(order, end, {}, key);
  order.erase(end, order.end());
  return order;
}

}  // namespace

std::vector<float> FloatsOf(const HostTensor& tensor) {
  const auto* const bytes = reinterpret_cast<const std::byte*>(tensor.bytes.data());
  const size_t width = DTypeBytes(tensor.dtype);
  std::vector<float> values(tensor.bytes.size() / width);
  if (tensor.dtype == DType::kFloat32) {
    tensor.bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * width);
    return values;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(Load(tensor.dtype, bytes + i * width));
  }
  return values;
}

float Compare(Similarity similarity, std::span<const float> left, std::span<const float> right) {
  const auto sum = [&](auto term) {
    return std::inner_product(left.begin(), left.end(), right.begin(), 0.0, std::plus(), term);
  };
  double value = 0;
  if (similarity == Similarity::kManhattan) {
    value = -sum([](double x, double y) { return std::abs(x - y); });
  } else if (similarity == Similarity::kEuclidean) {
    value = -std::sqrt(sum([](double x, double y) { return (x - y) * (x - y); }));
  } else {
    value = sum(std::multiplies<double>());
  }
  if (similarity == Similarity::kCosine) value /= Magnitude(left) * Magnitude(right);
  return static_cast<float>(value);
}

bool IsFinite(const HostTensor& tensor) {
  if (!IsFloating(tensor.dtype)) return true;
  if (tensor.dtype != DType::kFloat32)
    return std::ranges::all_of(FloatsOf(tensor), [](float x) { return std::isfinite(x); });
  // With no copy and no branch, since a worker does this for every row.
  constexpr uint32_t kExponent = 0x7F800000;
  uint32_t greatest = 0;
  for (size_t at = 0; at < tensor.bytes.size(); at += sizeof(float)) {
    uint32_t bits = 0;
    std::memcpy(&bits, &tensor.bytes[at], sizeof bits);
    greatest = std::max(greatest, bits & kExponent);
  }
  return greatest != kExponent;
}

void Activate(Activation activation, std::span<float> values) {
  if (activation == Activation::kSoftmax) return Softmax(values);
  for (float& value : values) {
    if (activation == Activation::kSigmoid) value = 1 / (1 + std::exp(-value));
    if (activation == Activation::kTanh) value = std::tanh(value);
  }
}

void Normalize(std::span<float> values) {
  const double length = Magnitude(values);
  for (float& value : values) value = static_cast<float>(value / length);
}

std::vector<size_t> Rank(std::span<const float> values, size_t count) {
  return RankValues(values, count);
}

std::vector<size_t> Rank(std::span<const Number> values, size_t count) {
  return RankValues(values, count);
}

}  // namespace lengthwise
