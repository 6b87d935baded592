// Registers the operations as torch.ops.lengthwise.*. A definition with no dispatch key is a
// composite of LibTorch's own operators, which gives it gradients, every device and export, and
// leaves nothing of this library in a compiled package.
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "torch/library.h"

#include "lengthwise/ops.h"

namespace lengthwise::ops {
namespace {

using at::Tensor;
using MaybeInt = std::optional<int64_t>;
using MaybeTensor = std::optional<Tensor>;
using Size = c10::SymInt;
using Sizes = c10::SymIntArrayRef;

Side ParseSide(std::string_view text) {
  TORCH_CHECK_VALUE(text == "post" || text == "pre",
                    "pad_to_length: side must be 'post' or 'pre', got '", text, "'");
  return text == "post" ? Side::kPost : Side::kPre;
}

Justification ParseJustification(std::string_view text) {
  if (text == "forward") return Justification::kForward;
  if (text == "backward") return Justification::kBackward;
  TORCH_CHECK_VALUE(text == "center",
                    "dilocal: justification must be 'forward', 'center' or 'backward', got '", text,
                    "'");
  return Justification::kCenter;
}

// A schema's `SymInt[]` never takes a bare integer, so each such argument has two overloads:
// `Shape` is Size or Sizes.
template <typename Shape>
Tensor PadOperator(const Tensor& x, const Tensor& lengths, Shape max_length,
                   const at::Scalar& value, std::string_view side, at::IntArrayRef axis,
                   int64_t batch_axis) {
  return PadToLength(x, lengths, max_length, {value, ParseSide(side), {batch_axis, axis.vec()}});
}

Tensor& PadInPlaceOperator(Tensor& x, const Tensor& lengths, const at::Scalar& value,
                           at::IntArrayRef axis, int64_t batch_axis) {
  PadToLengthInPlace(x, lengths, value, {batch_axis, axis.vec()});
  return x;
}

std::tuple<Tensor, Tensor, MaybeTensor, MaybeTensor> PackOperator(const Tensor& x,
                                                                  const Tensor& lengths,
                                                                  bool batch_first,
                                                                  bool enforce_sorted) {
  const Packed packed = Pack(x, lengths, {batch_first, enforce_sorted});
  return {packed.data, packed.batch_sizes, packed.sorted_indices, packed.unsorted_indices};
}

std::tuple<Tensor, Tensor> UnpackOperator(const Tensor& data, const Tensor& batch_sizes,
                                          const MaybeTensor& sorted_indices,
                                          const MaybeTensor& unsorted_indices, bool batch_first,
                                          const at::Scalar& value, MaybeInt total_length) {
  const Unpacked unpacked = Unpack({data, batch_sizes, sorted_indices, unsorted_indices},
                                   {batch_first, value, total_length});
  return {unpacked.values, unpacked.lengths};
}

Tensor ReshapeLikeOperator(const Tensor& x, const Tensor& ref, MaybeInt lhs_begin, MaybeInt lhs_end,
                           MaybeInt rhs_begin, MaybeInt rhs_end) {
  return ReshapeLike(x, ref, {lhs_begin.value_or(0), lhs_end}, {rhs_begin.value_or(0), rhs_end});
}

template <auto Function, typename Input, typename Output>
Tensor TailOperator(const Tensor& x, Input input_shape, Output output_shape) {
  return Function(x, input_shape, output_shape);
}

template <auto Function>
void DefineTailOperator(torch::Library& library, std::string_view name) {
  const auto define = [&](const char* overload, const char* input, const char* output, auto call) {
    const std::string schema = c10::str(name, overload, "(Tensor(a) x, ", input, " input_shape, ",
                                        output, " output_shape) -> Tensor(a)");
    library.def(schema.c_str(), call);
  };
  define("", "SymInt[]", "SymInt[]", &TailOperator<Function, Sizes, Sizes>);
  define(".split", "SymInt", "SymInt[]", &TailOperator<Function, Size, Sizes>);
  define(".merge", "SymInt[]", "SymInt", &TailOperator<Function, Sizes, Size>);
  define(".keep", "SymInt", "SymInt", &TailOperator<Function, Size, Size>);
}

Tensor LocalOperator(const Tensor& x, int64_t kernel_width, int64_t stride, int64_t dilation,
                     int64_t start_offset, int64_t end_offset) {
  return Local(x, {kernel_width, stride, dilation, start_offset, end_offset});
}

Tensor DilocalOperator(const Tensor& x, int64_t kernel_width, int64_t stride,
                       at::IntArrayRef dilations, bool pad_to_input, const at::Scalar& pad_value,
                       std::string_view justification) {
  return Dilocal(x, {kernel_width, stride, dilations.vec(), pad_to_input, pad_value,
                     ParseJustification(justification)});
}

}  // namespace

TORCH_LIBRARY(lengthwise, library) {
  library.def(
      "pad_to_length(Tensor x, Tensor lengths, SymInt max_length, Scalar value=0, "
      "str side='post', int[1] axis=1, int batch_axis=0) -> Tensor",
      &PadOperator<Size>);
  library.def(
      "pad_to_length.axes(Tensor x, Tensor lengths, SymInt[] max_length, Scalar value=0, "
      "str side='post', int[1] axis=1, int batch_axis=0) -> Tensor",
      &PadOperator<Sizes>);
  library.def(
      "pad_to_length_(Tensor(a!) x, Tensor lengths, Scalar value=0, int[1] axis=1, "
      "int batch_axis=0) -> Tensor(a!)",
      &PadInPlaceOperator);
  library.def(
      "pack(Tensor x, Tensor lengths, bool batch_first=True, bool enforce_sorted=False) "
      "-> (Tensor, Tensor, Tensor?, Tensor?)",
      &PackOperator);
  library.def(
      "unpack(Tensor data, Tensor batch_sizes, Tensor? sorted_indices=None, "
      "Tensor? unsorted_indices=None, bool batch_first=True, Scalar value=0, "
      "int? total_length=None) -> (Tensor, Tensor)",
      &UnpackOperator);
  library.def("split_like(Tensor(a) x, Tensor ref) -> Tensor(a)", &SplitLike);
  library.def(
      "reshape_like(Tensor(a) x, Tensor ref, int? lhs_begin=None, int? lhs_end=None, "
      "int? rhs_begin=None, int? rhs_end=None) -> Tensor(a)",
      &ReshapeLikeOperator);
  DefineTailOperator<View>(library, "view");
  DefineTailOperator<Reshape>(library, "reshape");
  library.def(
      "local(Tensor(a) x, int kernel_width, int stride=1, int dilation=1, int start_offset=0, "
      "int end_offset=0) -> Tensor(a)",
      &LocalOperator);
  library.def(
      "dilocal(Tensor x, int kernel_width, int stride, int[] dilations, bool pad_to_input=True, "
      "Scalar pad_value=0, str justification='center') -> Tensor",
      &DilocalOperator);
}

}  // namespace lengthwise::ops
