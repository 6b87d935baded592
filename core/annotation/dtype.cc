#include "core/annotation/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "core/base/status.h"

namespace lengthwise {
namespace {

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  std::string_view wire_name;
  Range limits;
};

template <typename T>
constexpr Range kLimits = {.min = std::numeric_limits<T>::lowest(),
                           .max = std::numeric_limits<T>::max()};

// In the order of the enum.
constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::kBool, "bool", "BOOL", {0, 1}},
    {DType::kUint8, "uint8", "UINT8", kLimits<uint8_t>},
    {DType::kUint16, "uint16", "UINT16", kLimits<uint16_t>},
    {DType::kUint32, "uint32", "UINT32", kLimits<uint32_t>},
    {DType::kUint64, "uint64", "UINT64", kLimits<uint64_t>},
    {DType::kInt8, "int8", "INT8", kLimits<int8_t>},
    {DType::kInt16, "int16", "INT16", kLimits<int16_t>},
    {DType::kInt32, "int32", "INT32", kLimits<int32_t>},
    {DType::kInt64, "int64", "INT64", kLimits<int64_t>},
    {DType::kFloat16, "float16", "FP16", {-65504, 65504}},
    {DType::kBfloat16, "bfloat16", "BF16", {-0x1.FEp127, 0x1.FEp127}},
    {DType::kFloat32, "float32", "FP32", kLimits<float>},
    {DType::kFloat64, "float64", "FP64", kLimits<double>},
});

const DTypeInfo& Info(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }

}  // namespace

// The upper half of a float, rounded to nearest with ties to even.
Bfloat16::Bfloat16(Number value) {
  const auto word = std::bit_cast<uint32_t>(static_cast<float>(value));
  bits = (std::isnan(value) ? word : word + 0x7FFF + (word >> 16 & 1)) >> 16;
}

Bfloat16::operator Number() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

std::string_view DTypeName(DType dtype) { return Info(dtype).name; }
std::string_view DTypeWireName(DType dtype) { return Info(dtype).wire_name; }
bool IsFloating(DType dtype) { return dtype >= DType::kFloat16; }
bool IsInteger(DType dtype) { return dtype != DType::kBool && !IsFloating(dtype); }
Range DTypeLimits(DType dtype) { return Info(dtype).limits; }

absl::StatusOr<DType> ParseDType(std::string_view name) {
  name = absl::StripAsciiWhitespace(name);
  std::vector<std::string_view> names;
  for (const DTypeInfo& info : kDTypes) {
    if (absl::EqualsIgnoreCase(name, info.name) || absl::EqualsIgnoreCase(name, info.wire_name)) {
      return info.dtype;
    }
    names.push_back(info.name);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown type ", Quote(name), "; ", Suggest(name, names)));
}

bool Holds(DType dtype, Number value) {
  if (!std::isfinite(value)) return IsFloating(dtype);
  if (IsFloating(dtype)) {
    // Judged after rounding, so that a limit printed to a few digits still fits.
    return VisitDType(dtype, [value]<typename T>(T) {
      return std::isfinite(static_cast<Number>(static_cast<T>(value)));
    });
  }
  const Range limits = DTypeLimits(dtype);
  return value >= limits.min && value <= limits.max && value == std::trunc(value);
}

Number Load(DType dtype, const std::byte* element) {
  return VisitDType(dtype, [element]<typename T>(T value) {
    std::memcpy(&value, element, sizeof(T));
    return static_cast<Number>(value);
  });
}

void Store(DType dtype, Number value, std::byte* element) {
  VisitDType(dtype, [&]<typename T>(T) {
    const auto stored = static_cast<T>(value);
    std::memcpy(element, &stored, sizeof(T));
  });
}

std::string FormatNumber(Number value) {
  const bool whole = value == std::trunc(value) && std::abs(value) <= kLimits<uint64_t>.max;
  return whole ? absl::StrFormat("%.0f", value) : absl::StrFormat("%.9g", value);
}

std::optional<int64_t> CountElements(std::span<const int64_t> dims) {
  int64_t count = 1;
  for (const int64_t size : dims) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) return std::nullopt;
  }
  return count;
}

std::string FormatDims(std::span<const int64_t> dims) {
  return absl::StrCat("[", absl::StrJoin(dims, ", "), "]");
}

}  // namespace lengthwise
