#include <algorithm>
#include <string_view>
#include <vector>

#include "core/ops/checks.h"
#include "lengthwise/ops.h"

namespace lengthwise::ops {
namespace {

using Sizes = c10::SymIntArrayRef;

c10::SymInt Elements(Sizes sizes) {
  c10::SymInt product = 1;
  for (const c10::SymInt& size : sizes) product *= size;
  return product;
}

// `shape` with `old_sizes`, a slice of it, replaced by `new_sizes`.
std::vector<c10::SymInt> Replace(std::string_view op, Sizes shape, Sizes old_sizes,
                                 Sizes new_sizes) {
  LENGTHWISE_CHECK_SIZES(Elements(old_sizes).sym_eq(Elements(new_sizes)), op,
                         ": the sizes that replace ", old_sizes, " must hold ", Elements(old_sizes),
                         " elements, got ", new_sizes);
  std::vector<c10::SymInt> result(shape.begin(), old_sizes.begin());
  result.insert(result.end(), new_sizes.begin(), new_sizes.end());
  result.insert(result.end(), old_sizes.end(), shape.end());
  return result;
}

Sizes Select(std::string_view op, std::string_view name, Sizes shape, const AxisRange& range) {
  const int64_t rank = std::ssize(shape);
  const auto resolve = [rank](int64_t axis) { return axis < 0 ? axis + rank : axis; };
  const int64_t begin = resolve(range.begin);
  const int64_t end = resolve(range.end.value_or(rank));
  TORCH_CHECK_VALUE(0 <= begin && begin < end && end <= rank, op, ": axes ", range.begin, " to ",
                    range.end.value_or(rank), " of ", name,
                    " must be a range of one or more of its axes, got shape ", shape);
  return shape.slice(begin, end - begin);
}

std::vector<c10::SymInt> ReplaceTail(std::string_view op, Sizes shape, Sizes input_shape,
                                     Sizes output_shape) {
  for (const c10::SymInt& size : output_shape) {
    LENGTHWISE_CHECK_SIZES(size.sym_ge(0), op, ": output_shape must have no negative size, got ",
                           output_shape);
  }
  const Sizes tail = shape.slice(shape.size() - std::min(shape.size(), input_shape.size()));
  for (size_t i = 0; i < input_shape.size(); ++i) {
    LENGTHWISE_CHECK_SIZES(i < tail.size() ? tail[i].sym_eq(input_shape[i]) : c10::SymBool(false),
                           op, ": x must end in the sizes ", input_shape, ", got shape ", shape);
  }
  return Replace(op, shape, tail, output_shape);
}

}  // namespace

at::Tensor ReshapeLike(const at::Tensor& x, const at::Tensor& ref, const AxisRange& lhs,
                       const AxisRange& rhs) {
  constexpr std::string_view kOp = "reshape_like";
  const Sizes shape = x.sym_sizes();
  return x.reshape_symint(
      Replace(kOp, shape, Select(kOp, "x", shape, lhs), Select(kOp, "ref", ref.sym_sizes(), rhs)));
}

at::Tensor SplitLike(const at::Tensor& x, const at::Tensor& ref) {
  constexpr std::string_view kOp = "split_like";
  const Sizes shape = x.sym_sizes();
  TORCH_CHECK_VALUE(x.dim() >= 1 && ref.dim() >= 2, kOp,
                    ": x must have at least one axis and ref two, got shapes ", shape, " and ",
                    ref.sym_sizes());
  return x.reshape_symint(Replace(kOp, shape, shape.slice(0, 1), ref.sym_sizes().slice(0, 2)));
}

at::Tensor View(const at::Tensor& x, Sizes input_shape, Sizes output_shape) {
  return x.view_symint(ReplaceTail("view", x.sym_sizes(), input_shape, output_shape));
}

at::Tensor Reshape(const at::Tensor& x, Sizes input_shape, Sizes output_shape) {
  return x.reshape_symint(ReplaceTail("reshape", x.sym_sizes(), input_shape, output_shape));
}

}  // namespace lengthwise::ops
