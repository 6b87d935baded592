// Names, sizes and single values of the element types.
#ifndef LENGTHWISE_CORE_ANNOTATION_DTYPE_H_
#define LENGTHWISE_CORE_ANNOTATION_DTYPE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

#include "lengthwise/annotation.h"

namespace lengthwise {

// The highest rank of any tensor.
inline constexpr size_t kMostAxes = 16;

std::string_view DTypeName(DType dtype);      // "float32", as in model.yaml.
std::string_view DTypeWireName(DType dtype);  // "FP32", as in the Open Inference Protocol.
bool IsFloating(DType dtype);
bool IsInteger(DType dtype);  // Neither floating nor bool.

// Takes either name in any letter case.
absl::StatusOr<DType> ParseDType(std::string_view name);

// The least and the greatest finite value.
Range DTypeLimits(DType dtype);

// Whether `value` is one of the type's values. Floating types may round, and hold NaN and infinity.
bool Holds(DType dtype, Number value);

// Reads or writes one element, at any alignment. Store requires Holds(dtype, value).
Number Load(DType dtype, const std::byte* element);
void Store(DType dtype, Number value, std::byte* element);

// Whole numbers in full, others to nine digits.
std::string FormatNumber(Number value);

// The product of `dims`; nothing if one is negative or the product overflows.
std::optional<int64_t> CountElements(std::span<const int64_t> dims);

// "[2, 384]"
std::string FormatDims(std::span<const int64_t> dims);

// Calls `visit(T{})` with the C++ type that stores `dtype`. Bool is stored as uint8_t.
template <typename Visitor>
decltype(auto) VisitDType(DType dtype, Visitor&& visit);

struct Bfloat16 {
  Bfloat16() = default;
  explicit Bfloat16(Number value);
  explicit operator Number() const;

  uint16_t bits = 0;
};

template <typename Visitor>
decltype(auto) VisitDType(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUint8:
      return visit(uint8_t{});
    case DType::kUint16:
      return visit(uint16_t{});
    case DType::kUint32:
      return visit(uint32_t{});
    case DType::kUint64:
      return visit(uint64_t{});
    case DType::kInt8:
      return visit(int8_t{});
    case DType::kInt16:
      return visit(int16_t{});
    case DType::kInt32:
      return visit(int32_t{});
    case DType::kInt64:
      return visit(int64_t{});
    case DType::kFloat16:
      return visit(_Float16{});
    case DType::kBfloat16:
      return visit(Bfloat16{});
    case DType::kFloat32:
      return visit(float{});
    case DType::kFloat64:
      break;
  }
  return visit(double{});
}

inline int64_t DTypeBytes(DType dtype) {
  return VisitDType(dtype, []<typename T>(T) { return int64_t{sizeof(T)}; });
}

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ANNOTATION_DTYPE_H_
