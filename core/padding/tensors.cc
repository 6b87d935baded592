#include "core/padding/tensors.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>

#include "core/base/status.h"

namespace lengthwise {
namespace {

// In the order of DType.
constexpr std::array kScalarTypes = {
    c10::kBool, c10::kByte, c10::kUInt16, c10::kUInt32,   c10::kUInt64, c10::kChar,  c10::kShort,
    c10::kInt,  c10::kLong, c10::kHalf,   c10::kBFloat16, c10::kFloat,  c10::kDouble};

c10::IntArrayRef Ref(const Dims& dims) { return {dims.data(), dims.size()}; }

Dims InElements(Dims strides, DType dtype) {
  for (int64_t& stride : strides) stride /= DTypeBytes(dtype);
  return strides;
}

}  // namespace

c10::ScalarType ToScalarType(DType dtype) { return kScalarTypes[static_cast<size_t>(dtype)]; }

std::optional<DType> ToDType(c10::ScalarType type) {
  const auto* const found = std::ranges::find(kScalarTypes, type);
  if (found == kScalarTypes.end()) return std::nullopt;
  return static_cast<DType>(found - kScalarTypes.begin());
}

absl::StatusOr<View> ViewOf(const at::Tensor& tensor) {
  if (!tensor.defined()) return Invalid("is an undefined tensor");
  if (tensor.layout() != c10::kStrided || tensor.is_nested() || tensor.is_neg() ||
      tensor.is_meta()) {
    return Invalid("must be an ordinary dense tensor, got %s", tensor.toString());
  }
  if (!ToDType(tensor.scalar_type())) {
    return Invalid("has the type %s, which Lengthwise does not batch",
                   c10::toString(tensor.scalar_type()));
  }
  View view{.data = static_cast<const std::byte*>(tensor.const_data_ptr()),
            .dtype = *ToDType(tensor.scalar_type()),
            .dims = Dims(tensor.sizes().begin(), tensor.sizes().end()),
            .strides = Dims(tensor.strides().begin(), tensor.strides().end())};
  // An empty tensor has no memory to step through.
  for (int64_t& stride : view.strides) stride *= tensor.numel() == 0 ? 0 : DTypeBytes(view.dtype);
  return view;
}

MutableView MutableViewOf(const at::Tensor& tensor) {
  View view = *ViewOf(tensor);
  return {.data = static_cast<std::byte*>(tensor.mutable_data_ptr()),
          .dtype = view.dtype,
          .dims = std::move(view.dims),
          .strides = std::move(view.strides)};
}

at::Tensor PartOf(const at::Tensor& whole, const View& part) {
  const int64_t bytes = part.data - static_cast<const std::byte*>(whole.const_data_ptr());
  return whole.as_strided(Ref(part.dims), Ref(InElements(part.strides, part.dtype)),
                          whole.storage_offset() + bytes / DTypeBytes(part.dtype));
}

at::Tensor Borrow(const MutableView& view) {
  return at::from_blob(view.data, Ref(view.dims), Ref(InElements(view.strides, view.dtype)),
                       ToScalarType(view.dtype));
}

at::Tensor ToTensor(const View& view) {
  at::Tensor tensor = at::empty(Ref(view.dims), ToScalarType(view.dtype));
  Copy(view, MutableViewOf(tensor));
  return tensor;
}

}  // namespace lengthwise
