#include "core/json/tensor_json.h"

#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/annotation/dtype.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

using nlohmann::json;

constexpr size_t kMaxRank = 16;

// From here on doubles skip whole numbers, so the parser may have rounded what was written.
constexpr double kFirstInexactInteger = 0x1p53;

// Never prints a list or an object, which may be huge or nested too deep to print.
std::string Describe(const json& value) {
  if (value.is_array()) return absl::StrCat("a list of ", value.size());
  if (value.is_object()) return "an object";
  if (value.is_string()) return "the text " + Quote(value.get_ref<const std::string&>());
  return value.dump();
}

absl::StatusOr<Number> ReadNumber(const json& value, DType dtype) {
  if (value.is_number_unsigned()) return static_cast<Number>(value.get<uint64_t>());
  if (value.is_number_integer()) return static_cast<Number>(value.get<int64_t>());
  if (value.is_number_float()) {
    const auto number = value.get<double>();
    if (IsFloating(dtype) || std::abs(number) < kFirstInexactInteger) return number;
    return Invalid("%s is out of range or inexact as %s; write large integers in plain digits",
                   Describe(value), DTypeName(dtype));
  }
  if (value.is_boolean() && dtype == DType::kBool) return value.get<bool>() ? 1 : 0;
  if (IsFloating(dtype)) {
    if (value == "NaN") return std::numeric_limits<Number>::quiet_NaN();
    if (value == "Infinity") return std::numeric_limits<Number>::infinity();
    if (value == "-Infinity") return -std::numeric_limits<Number>::infinity();
  }
  return Invalid("expected a value of type %s, got %s", DTypeName(dtype), Describe(value));
}

absl::Status AppendElement(const json& value, HostTensor& tensor) {
  ABSL_ASSIGN_OR_RETURN(const Number number, ReadNumber(value, tensor.dtype));
  if (!Holds(tensor.dtype, number)) {
    const Range limits = DTypeLimits(tensor.dtype);
    return Invalid("%s does not fit %s, which holds %s from %s to %s", Describe(value),
                   DTypeName(tensor.dtype), IsFloating(tensor.dtype) ? "numbers" : "whole numbers",
                   FormatNumber(limits.min), FormatNumber(limits.max));
  }
  std::array<char, sizeof(double)> element{};
  Store(tensor.dtype, number, reinterpret_cast<std::byte*>(element.data()));
  tensor.bytes.append(element.data(), DTypeBytes(tensor.dtype));
  return absl::OkStatus();
}

// Appends the part of the tensor at `index`. After an error, `index` is the offending place.
// The bytes grow with the elements seen: ragged lists can imply dims far beyond memory.
absl::Status AppendPart(const json& value, Dims& index, HostTensor& tensor) {
  if (index.size() == tensor.dims.size()) return AppendElement(value, tensor);
  const int64_t size = tensor.dims[index.size()];
  if (!value.is_array() || std::cmp_not_equal(value.size(), size)) {
    return Invalid("expected a list of %d like the first at this depth, got %s", size,
                   Describe(value));
  }
  index.push_back(0);
  for (const json& part : value) {
    ABSL_RETURN_IF_ERROR(AppendPart(part, index, tensor));
    ++index.back();
  }
  index.pop_back();
  return absl::OkStatus();
}

// The double with the fewest digits that reads back as the same float: 0.1, not 0.10000000149.
double Shorten(float value) {
  std::array<char, 32> text{};
  const char* const end = std::to_chars(text.data(), text.data() + text.size(), value).ptr;
  double shortest = 0;
  std::from_chars(text.data(), end, shortest);
  return shortest;
}

json ElementToJson(DType dtype, Number value) {
  if (dtype == DType::kBool) return value != 0;
  if (dtype == DType::kUint64) return static_cast<uint64_t>(value);
  if (IsInteger(dtype)) return static_cast<int64_t>(value);
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return dtype == DType::kFloat64 ? static_cast<double>(value) : Shorten(static_cast<float>(value));
}

// Moves `next` past the elements that it reads.
json PartToJson(DType dtype, std::span<const int64_t> dims, const std::byte*& next) {
  if (dims.empty()) {
    return ElementToJson(dtype, Load(dtype, std::exchange(next, next + DTypeBytes(dtype))));
  }
  json list = json::array();
  for (int64_t i = 0; i < dims.front(); ++i) {
    list.push_back(PartToJson(dtype, dims.subspan(1), next));
  }
  return list;
}

}  // namespace

absl::StatusOr<HostTensor> TensorFromJson(const json& value, DType dtype) {
  HostTensor tensor{.dtype = dtype};
  for (const json* part = &value; part->is_array(); part = &part->front()) {
    if (tensor.dims.size() == kMaxRank) {
      return Invalid("lists are nested more than %d deep, the most axes of a tensor", kMaxRank);
    }
    tensor.dims.push_back(static_cast<int64_t>(part->size()));
    if (part->empty()) break;
  }
  Dims index;
  const absl::Status status = AppendPart(value, index, tensor);
  if (status.ok()) return tensor;
  return index.empty() ? status : About("element " + FormatDims(index), status);
}

json TensorToJson(const HostTensor& tensor) {
  const auto* next = reinterpret_cast<const std::byte*>(tensor.bytes.data());
  return PartToJson(tensor.dtype, tensor.dims, next);
}

}  // namespace lengthwise
