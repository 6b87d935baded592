#include "core/ops/checks.h"

#include <cmath>

namespace lengthwise::ops {

bool HasValues(const at::Tensor& tensor) {
  const c10::DispatchKeySet keys = tensor.key_set();
  return !tensor.is_meta() && !keys.has(c10::DispatchKey::Python) &&
         !keys.has(c10::DispatchKey::Functionalize) &&
         !keys.has(c10::DispatchKey::FuncTorchBatched);
}

void CheckIntegers(std::string_view op, std::string_view name, const at::Tensor& tensor) {
  TORCH_CHECK_VALUE(c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/false), op, ": ",
                    name, " must hold integers, got ", tensor.scalar_type());
}

std::vector<int64_t> ReadIntegers(std::string_view op, std::string_view name,
                                  const at::Tensor& tensor, int64_t least,
                                  std::optional<int64_t> most) {
  CheckIntegers(op, name, tensor);
  TORCH_CHECK_VALUE(tensor.dim() == 1, op, ": ", name, " must have one axis, got shape ",
                    tensor.sym_sizes());
  TORCH_CHECK_VALUE(HasValues(tensor), op, ": the result's shape depends on the values in ", name,
                    ", which torch.export cannot follow; use TorchScript");
  const at::Tensor host = tensor.to(at::kCPU, at::kLong).contiguous();
  const auto* data = host.const_data_ptr<int64_t>();
  for (int64_t i = 0; i < host.numel(); ++i) {
    TORCH_CHECK_VALUE(
        data[i] >= least && (!most || data[i] <= *most), op, ": ", name, "[", i, "] must be ",
        most ? c10::str("between ", least, " and ", *most) : c10::str("at least ", least), ", got ",
        data[i]);
  }
  return {data, data + host.numel()};
}

void CheckFillValue(std::string_view op, const at::Scalar& value, at::ScalarType type) {
  if (value.isSymbolic() || !c10::isIntegralType(type, /*includeBool=*/true)) return;
  const bool is_signed = type != at::kBool && c10::isSignedType(type);
  const int bits = type == at::kBool ? 1 : static_cast<int>(c10::elementSize(type)) * 8;
  const double limit = std::ldexp(1.0, is_signed ? bits - 1 : bits);
  const double number = value.toDouble();
  // The largest 64-bit integers round up to `limit`.
  const bool below_limit = number < limit || (bits == 64 && !value.isFloatingPoint());
  TORCH_CHECK_VALUE(
      std::trunc(number) == number && number >= (is_signed ? -limit : 0) && below_limit, op,
      ": the padding value must fit the type ", type, ", got ", number);
}

}  // namespace lengthwise::ops
