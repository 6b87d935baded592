#include "python/native/arrays.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "python/native/guest.h"

namespace lengthwise {
namespace {

namespace nb = nanobind;

nb::str Str(std::string_view text) { return nb::str(text.data(), text.size()); }

nb::dlpack::dtype NumPyType(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = DTypeName(dtype).starts_with("int") ? Code::Int : Code::UInt;
  if (dtype == DType::kBool) code = Code::Bool;
  if (IsFloating(dtype) && dtype != DType::kBfloat16) code = Code::Float;
  return {.code = static_cast<uint8_t>(code),
          .bits = static_cast<uint8_t>(8 * DTypeBytes(dtype)),
          .lanes = 1};
}

nb::object ToArray(HostTensor tensor) {
  const absl::InlinedVector<size_t, 4> shape(tensor.dims.begin(), tensor.dims.end());
  auto bytes = std::make_unique<std::string>(std::move(tensor.bytes));
  char* const data = bytes->data();
  const nb::capsule owner(bytes.release(),
                          [](void* held) noexcept { delete static_cast<std::string*>(held); });
  return nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, /*strides=*/nullptr,
                                NumPyType(tensor.dtype))
      .cast();
}

nb::object ToStrings(const HostTensor& tensor) {
  const absl::StatusOr<std::vector<std::string_view>> elements = SplitBytes(tensor.bytes, SIZE_MAX);
  Require(elements.status());
  if (tensor.dims.empty()) return Str(elements->at(0));
  nb::list strings;
  for (const std::string_view element : *elements) strings.append(Str(element));
  return strings;
}

}  // namespace

SentTensor Borrow(std::string_view name, DType dtype, const Array& array) {
  return {.name = name,
          .dtype = dtype,
          .dims = Dims(array.shape_ptr(), array.shape_ptr() + array.ndim()),
          .bytes = {static_cast<const char*>(array.data()), array.nbytes()}};
}

nb::tuple ToPython(WireOutput output) {
  const nb::object value =
      output.datatype == kBytesType ? ToStrings(output.tensor) : ToArray(std::move(output.tensor));
  return nb::make_tuple(Str(output.name), Str(output.datatype), value, Str(output.shapes));
}

}  // namespace lengthwise
