#include <algorithm>
#include <limits>
#include <string_view>
#include <vector>

#include "ATen/ops/constant_pad_nd.h"
#include "ATen/ops/stack.h"

#include "core/ops/checks.h"
#include "lengthwise/ops.h"

namespace lengthwise::ops {
namespace {

// The upper bound keeps the product of any two from overflowing.
void CheckFactor(std::string_view op, std::string_view name, int64_t value) {
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  TORCH_CHECK_VALUE(value >= 1 && value <= kMost, op, ": ", name, " must be between 1 and ", kMost,
                    ", got ", value);
}

c10::SymInt LastSize(std::string_view op, const at::Tensor& x) {
  TORCH_CHECK_VALUE(x.dim() >= 1, op, ": x must have at least one axis, got a scalar");
  return x.sym_size(-1);
}

// How many of `count` elements go before the data; the others go after it.
int64_t Before(int64_t count, Justification justification) {
  if (justification == Justification::kCenter) return (count + 1) / 2;
  return justification == Justification::kForward ? count : 0;
}

}  // namespace

at::Tensor Local(const at::Tensor& x, const LocalOptions& options) {
  constexpr std::string_view kOp = "local";
  const auto [kernel_width, stride, dilation, start, end] = options;
  CheckFactor(kOp, "kernel_width", kernel_width);
  CheckFactor(kOp, "stride", stride);
  CheckFactor(kOp, "dilation", dilation);
  // A sum of two offsets and a span must not overflow either.
  constexpr int64_t kMostOffset = int64_t{1} << 60;
  TORCH_CHECK_VALUE(std::min(start, end) >= 0 && std::max(start, end) <= kMostOffset, kOp,
                    ": the offsets must be between 0 and 2^60, got ", start, " and ", end);
  const int64_t span = (kernel_width - 1) * dilation + 1;
  const c10::SymInt size = LastSize(kOp, x);
  LENGTHWISE_CHECK_SIZES(size.sym_ge(start + span + end), kOp,
                         ": the last axis must have at least ", start + span + end,
                         " elements to hold one window, got ", size);

  // Unlike as_strided, whose backward pass covers the whole storage, these cost what they select.
  return x.narrow_symint(-1, start, size - start - end)
      .unfold(-1, span, stride)
      .slice(-1, 0, span, dilation);
}

at::Tensor Dilocal(const at::Tensor& x, const DilocalOptions& options) {
  constexpr std::string_view kOp = "dilocal";
  CheckFactor(kOp, "kernel_width", options.kernel_width);
  CheckFactor(kOp, "stride", options.stride);
  TORCH_CHECK_VALUE(!options.dilations.empty(), kOp, ": there must be a dilation, got none");
  for (const int64_t dilation : options.dilations) CheckFactor(kOp, "a dilation", dilation);
  CheckFillValue(kOp, options.pad_value, x.scalar_type());
  const int64_t least = options.pad_to_input ? 1 : options.kernel_width;
  const c10::SymInt size = LastSize(kOp, x);
  LENGTHWISE_CHECK_SIZES(size.sym_ge(least), kOp, ": the last axis must have at least ", least,
                         " elements to hold one window, got ", size);

  // Pad once, for the widest window. A narrower one skips the difference, so that all of them
  // line up and come out equally many.
  const int64_t gaps = options.kernel_width - 1;
  const int64_t widest = std::ranges::max(options.dilations);
  const int64_t padding = gaps * (options.pad_to_input ? widest : widest - 1);
  const int64_t left = Before(padding, options.justification);
  const at::Tensor padded = at::constant_pad_nd(x, {left, padding - left}, options.pad_value);

  std::vector<at::Tensor> heads;
  heads.reserve(options.dilations.size());
  for (const int64_t dilation : options.dilations) {
    const int64_t skipped = gaps * (widest - dilation);
    const int64_t start = Before(skipped, options.justification);
    heads.push_back(Local(padded, {.kernel_width = options.kernel_width,
                                   .stride = options.stride,
                                   .dilation = dilation,
                                   .start_offset = start,
                                   .end_offset = skipped - start}));
  }
  return at::stack(heads, -3);
}

}  // namespace lengthwise::ops
