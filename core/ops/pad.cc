// Padding is written with indices and masks. Slicing or extending an axis would have to know
// whether it shrinks or grows, and an exported model would then take only one of the two.
#include <algorithm>
#include <string_view>
#include <vector>

#include "ATen/ops/_assert_async.h"
#include "ATen/ops/arange.h"
#include "ATen/ops/scalar_tensor.h"
#include "ATen/ops/where.h"

#include "core/ops/checks.h"
#include "lengthwise/ops.h"

namespace lengthwise::ops {
namespace {

// One length axis of `x`, with the rows' lengths shaped to broadcast against `x`.
struct LengthAxis {
  int64_t axis;
  at::Tensor lengths;
};

// The one-axis tensor `values`, laid along `axis` of a tensor with the rank of `x`.
at::Tensor Along(const at::Tensor& values, int64_t axis, const at::Tensor& x) {
  std::vector<c10::SymInt> shape(x.dim(), 1);
  shape[axis] = values.sym_size(0);
  return values.reshape_symint(shape);
}

at::Tensor Positions(const c10::SymInt& count, int64_t axis, const at::Tensor& x) {
  return Along(at::arange(count, x.options().dtype(at::kLong)), axis, x);
}

int64_t ResolveAxis(std::string_view op, int64_t axis, const at::Tensor& x) {
  TORCH_CHECK_VALUE(axis >= -x.dim() && axis < x.dim(), op, ": x must have an axis ", axis,
                    ", got shape ", x.sym_sizes());
  return axis < 0 ? axis + x.dim() : axis;
}

void CheckRange(std::string_view op, const at::Tensor& lengths,
                const std::optional<c10::SymInt>& most) {
  if (HasValues(lengths) && (!most || !most->is_symbolic())) {
    ReadIntegers(op, "lengths", lengths, 0, most ? most->maybe_as_int() : std::nullopt);
    return;
  }
  at::Tensor in_range = lengths.ge(0);
  if (most) in_range = in_range.logical_and(lengths.le(*most));
  at::_assert_async(in_range.all(), c10::str(op, ": a length is out of range"));
}

enum class LongRows : uint8_t { kRefuse, kAccept };

std::vector<LengthAxis> ResolveLengths(std::string_view op, const at::Tensor& x,
                                       const at::Tensor& lengths, const Axes& axes,
                                       LongRows long_rows) {
  const int64_t batch = ResolveAxis(op, axes.batch, x);
  const int64_t count = std::ssize(axes.length);
  TORCH_CHECK_VALUE(count > 0, op, ": there must be a length axis, got none");
  CheckIntegers(op, "lengths", lengths);
  const at::Tensor table = lengths.dim() == 1 ? lengths.unsqueeze(1) : lengths;
  LENGTHWISE_CHECK_SIZES(table.dim() == 2 ? table.sym_size(0).sym_eq(x.sym_size(batch)) &
                                                table.sym_size(1).sym_eq(count)
                                          : c10::SymBool(false),
                         op, ": lengths must have shape [", x.sym_size(batch),
                         count > 1 ? c10::str(", ", count) : "", "], got ", lengths.sym_sizes());

  std::vector<LengthAxis> resolved;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t axis = ResolveAxis(op, axes.length[i], x);
    TORCH_CHECK_VALUE(axis != batch && std::ranges::count(resolved, axis, &LengthAxis::axis) == 0,
                      op, ": the batch and length axes must all differ, got axis ", axis, " twice");
    const at::Tensor column = table.select(1, i).to(at::kLong);
    CheckRange(count > 1 ? c10::str(op, ", axis ", axis) : op, column,
               long_rows == LongRows::kRefuse ? std::optional(x.sym_size(axis)) : std::nullopt);
    resolved.push_back({axis, Along(column.to(x.device()), batch, x)});
  }
  return resolved;
}

// LibTorch lacks gather and masked_fill for these types, so their bits travel as signed integers.
bool MovesAsBits(at::ScalarType type) {
  return c10::isBarebonesUnsignedType(type) || c10::isFloat8Type(type);
}

at::Tensor Movable(const at::Tensor& x) {
  if (!MovesAsBits(x.scalar_type())) return x;
  switch (x.element_size()) {
    case 1:
      return x.view(at::kChar);
    case 2:
      return x.view(at::kShort);
    case 4:
      return x.view(at::kInt);
    default:
      return x.view(at::kLong);
  }
}

// out[..., i, ...] = x[..., source[..., i, ...], ...], and any value where `source` is outside `x`.
at::Tensor Take(const at::Tensor& x, int64_t axis, const at::Tensor& source) {
  std::vector<c10::SymInt> shape = x.sym_sizes().vec();
  shape[axis] = source.sym_size(axis);
  if (x.sym_size(axis).maybe_as_int() == 0) return x.new_zeros_symint(shape);
  return x.gather(axis, source.clamp(0, x.sym_size(axis) - 1).expand_symint(shape));
}

}  // namespace

at::Tensor PadToLength(const at::Tensor& x, const at::Tensor& lengths,
                       c10::SymIntArrayRef max_length, const PadOptions& options) {
  constexpr std::string_view kOp = "pad_to_length";
  TORCH_CHECK_VALUE(max_length.size() == options.axes.length.size(), kOp,
                    ": max_length must have one size per length axis, got ", max_length,
                    " for the axes ", at::IntArrayRef(options.axes.length));
  CheckFillValue(kOp, options.value, x.scalar_type());
  const std::vector<LengthAxis> axes =
      ResolveLengths(kOp, x, lengths, options.axes, LongRows::kRefuse);

  at::Tensor moved = Movable(x);
  at::Tensor real;
  for (size_t i = 0; i < axes.size(); ++i) {
    const c10::SymInt& size = max_length[i];
    LENGTHWISE_CHECK_SIZES(size.sym_ge(0), kOp, ": max_length must be at least 0, got ", size);
    at::Tensor source = Positions(size, axes[i].axis, x);
    if (options.side == Side::kPre) source = source.add(axes[i].lengths.sub(size).clamp_max(0));
    const at::Tensor inside = source.ge(0).logical_and(source.lt(axes[i].lengths));
    real = real.defined() ? real.logical_and(inside) : inside;
    moved = Take(moved, axes[i].axis, source);
  }
  const at::Tensor fill = Movable(at::scalar_tensor(options.value, x.options()));
  const at::Tensor padded = at::where(real, moved, fill).contiguous();
  return MovesAsBits(x.scalar_type()) ? padded.view(x.scalar_type()) : padded;
}

void PadToLengthInPlace(const at::Tensor& x, const at::Tensor& lengths, const at::Scalar& value,
                        const Axes& axes) {
  constexpr std::string_view kOp = "pad_to_length_";
  CheckFillValue(kOp, value, x.scalar_type());
  at::Tensor past;
  for (const LengthAxis& length : ResolveLengths(kOp, x, lengths, axes, LongRows::kAccept)) {
    const at::Tensor outside =
        Positions(x.sym_size(length.axis), length.axis, x).ge(length.lengths);
    past = past.defined() ? past.logical_or(outside) : outside;
  }
  if (MovesAsBits(x.scalar_type())) {
    Movable(x).masked_fill_(past, Movable(at::scalar_tensor(value, x.options())));
  } else {
    x.masked_fill_(past, value);
  }
}

}  // namespace lengthwise::ops
