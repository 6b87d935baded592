// Between LibTorch's tensors and our views.
#ifndef LENGTHWISE_CORE_PADDING_TENSORS_H_
#define LENGTHWISE_CORE_PADDING_TENSORS_H_

#include <ATen/core/Tensor.h>

#include <optional>

#include "absl/status/statusor.h"

#include "core/rows/view.h"

namespace lengthwise {

c10::ScalarType ToScalarType(DType dtype);
std::optional<DType> ToDType(c10::ScalarType type);

// A view of the tensor's own memory, on whatever device that is. InvalidArgument if it is
// undefined, sparse or nested, or of a type that DType lacks.
absl::StatusOr<View> ViewOf(const at::Tensor& tensor);

// Requires a tensor that ViewOf takes.
MutableView MutableViewOf(const at::Tensor& tensor);

// The cells of `part`, which lies within ViewOf(whole), as a tensor that shares its memory.
at::Tensor PartOf(const at::Tensor& whole, const View& part);

// A CPU tensor over `view`'s memory, which it does not own.
at::Tensor Borrow(const MutableView& view);

// A contiguous CPU tensor with a copy of `view`.
at::Tensor ToTensor(const View& view);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_PADDING_TENSORS_H_
