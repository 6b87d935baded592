#include "core/json/tensor_json.h"

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

#include "core/annotation/dtype.h"
#include "core/base/status.h"
#include "core/json/place.h"
#include "core/rows/view.h"

namespace lengthwise {
namespace {

using simdjson::dom::element;

constexpr size_t kMaxRank = 16;

// From here on doubles skip whole numbers, so the parser may have rounded what was written.
constexpr double kFirstInexactInteger = 0x1p53;

// Never prints a list or an object, which may be huge or nested too deep to print.
std::string Describe(element value) {
  if (value.is_array()) return absl::StrCat("a list of ", value.get_array().value_unsafe().size());
  if (value.is_object()) return "an object";
  if (value.is_bigint()) return std::string(value.get_bigint().value_unsafe().substr(0, 40));
  if (!value.is_string()) return simdjson::minify(value);
  const std::string_view text = value.get_string().value_unsafe();
  return text.starts_with(kBareMark) ? Quote(text.substr(kBareMark.size()))
                                     : "the text " + Quote(text);
}

absl::StatusOr<Number> ReadNumber(element value, DType dtype) {
  if (value.is_int64()) return value.get_int64().value_unsafe();
  if (value.is_uint64()) return value.get_uint64().value_unsafe();
  if (double number = 0;
      value.get(number) == simdjson::SUCCESS ||
      (value.is_bigint() && absl::SimpleAtod(value.get_bigint().value_unsafe(), &number))) {
    if (IsFloating(dtype) || std::abs(number) < kFirstInexactInteger) return number;
    return Invalid("%s is out of range or inexact as %s; write large integers in plain digits",
                   Describe(value), DTypeName(dtype));
  }
  if (value.is_bool() && dtype == DType::kBool) return value.get_bool().value_unsafe() ? 1 : 0;
  if (value.is_string() && IsFloating(dtype)) {
    const std::string_view word = absl::StripPrefix(value.get_string().value_unsafe(), kBareMark);
    if (word == "NaN") return std::numeric_limits<Number>::quiet_NaN();
    if (word == "Infinity") return std::numeric_limits<Number>::infinity();
    if (word == "-Infinity") return -std::numeric_limits<Number>::infinity();
  }
  return Invalid("expected a value of type %s, got %s", DTypeName(dtype), Describe(value));
}

absl::Status AppendElement(element value, HostTensor& tensor) {
  ABSL_ASSIGN_OR_RETURN(const Number number, ReadNumber(value, tensor.dtype));
  if (!Holds(tensor.dtype, number)) {
    const Range limits = DTypeLimits(tensor.dtype);
    return Invalid("%s does not fit %s, which holds %s from %s to %s", Describe(value),
                   DTypeName(tensor.dtype), IsFloating(tensor.dtype) ? "numbers" : "whole numbers",
                   FormatNumber(limits.min), FormatNumber(limits.max));
  }
  std::array<char, sizeof(double)> stored{};
  Store(tensor.dtype, number, reinterpret_cast<std::byte*>(stored.data()));
  tensor.bytes.append(stored.data(), DTypeBytes(tensor.dtype));
  return absl::OkStatus();
}

// Appends the part of the tensor at `index`. After an error, `index` is the offending place.
// The bytes grow with the elements seen: ragged lists can imply dims far beyond memory.
absl::Status AppendPart(element value, Dims& index, HostTensor& tensor) {
  if (index.size() == tensor.dims.size()) return AppendElement(value, tensor);
  const int64_t size = tensor.dims[index.size()];
  simdjson::dom::array parts;
  if (value.get(parts) != simdjson::SUCCESS || std::cmp_not_equal(parts.size(), size)) {
    return Invalid("expected a list of %d like the first at this depth, got %s", size,
                   Describe(value));
  }
  index.push_back(0);
  for (const element part : parts) {
    ABSL_RETURN_IF_ERROR(AppendPart(part, index, tensor));
    ++index.back();
  }
  index.pop_back();
  return absl::OkStatus();
}

// Moves `next` past the elements that it writes.
void WritePart(DType dtype, std::span<const int64_t> dims, bool quotes_words,
               const std::byte*& next, JsonWriter& json) {
  if (!dims.empty()) {
    json.List([&] {
      for (int64_t i = 0; i < dims.front(); ++i)
        WritePart(dtype, dims.subspan(1), quotes_words, next, json);
    });
    return;
  }
  const Number value = Load(dtype, std::exchange(next, next + DTypeBytes(dtype)));
  if (dtype == DType::kBool) {
    json.Value(value != 0);
  } else if (IsInteger(dtype)) {
    value < 0 ? json.Value(static_cast<int64_t>(value)) : json.Value(static_cast<uint64_t>(value));
  } else if (quotes_words && std::isnan(value)) {
    json.Value("NaN");
  } else if (quotes_words && std::isinf(value)) {
    json.Value(value > 0 ? "Infinity" : "-Infinity");
  } else {
    dtype == DType::kFloat64 ? json.Value(static_cast<double>(value))
                             : json.Value(static_cast<float>(value));
  }
}

}  // namespace

absl::StatusOr<HostTensor> TensorFromJson(const Json& value, DType dtype) {
  const std::optional<element>& root = value.place().value;
  if (!root) return Invalid("is missing");
  HostTensor tensor{.dtype = dtype};
  simdjson::dom::array list;
  for (element part = *root; part.get(list) == simdjson::SUCCESS; part = *list.begin()) {
    if (tensor.dims.size() == kMaxRank) {
      return Invalid("lists are nested more than %d deep, the most axes of a tensor", kMaxRank);
    }
    tensor.dims.push_back(static_cast<int64_t>(list.size()));
    if (tensor.dims.back() == 0) break;
  }
  Dims index;
  const absl::Status status = AppendPart(*root, index, tensor);
  if (status.ok()) return tensor;
  return index.empty() ? status : About("element " + FormatDims(index), status);
}

std::string ElementsFromJson(const Json& value, DType dtype) {
  const std::optional<element>& root = value.place().value;
  HostTensor tensor{.dtype = dtype};
  absl::Status status;
  if (!root || !value.present()) {
    value.Fail(Invalid("is missing; send a list"));
  } else if (!ForEachElement(*root, [&](element each) {
               return (status = AppendElement(each, tensor)).ok();
             })) {
    value.Fail(About(absl::StrCat("element ", tensor.bytes.size() / DTypeBytes(dtype)), status));
  }
  return std::move(tensor.bytes);
}

std::string TensorToJson(const HostTensor& tensor) {
  std::string text;
  JsonWriter json(text);
  const std::byte* next = ViewOf(tensor).data;
  WritePart(tensor.dtype, tensor.dims, /*quotes_words=*/true, next, json);
  return text;
}

void WriteElements(const HostTensor& tensor, JsonWriter& json) {
  const int64_t count = std::ssize(tensor.bytes) / DTypeBytes(tensor.dtype);
  const std::byte* next = ViewOf(tensor).data;
  WritePart(tensor.dtype, {&count, 1}, /*quotes_words=*/false, next, json);
}

}  // namespace lengthwise
