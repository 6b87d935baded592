// LibTorch's packing operators trust their arguments: too few lengths drop rows silently, and wrong
// batch sizes misplace data. Everything is checked here before they run.
#include <algorithm>
#include <functional>
#include <numeric>
#include <string_view>
#include <vector>

#include "ATen/ops/_pack_padded_sequence.h"
#include "ATen/ops/_pad_packed_sequence.h"

#include "core/ops/checks.h"
#include "lengthwise/ops.h"

namespace lengthwise::ops {
namespace {

void CheckDescending(std::string_view op, std::string_view name,
                     const std::vector<int64_t>& values) {
  const auto rise = std::ranges::adjacent_find(values, std::less<>());
  TORCH_CHECK_VALUE(rise == values.end(), op, ": ", name, " must not increase, got ", rise[0],
                    " then ", rise[1]);
}

void CheckPermutation(std::string_view op, const at::Tensor& indices, int64_t rows) {
  std::vector<int64_t> values = ReadIntegers(op, "unsorted_indices", indices, 0, rows - 1);
  TORCH_CHECK_VALUE(std::ssize(values) == rows, op, ": unsorted_indices must have shape [", rows,
                    "], got ", indices.sizes());
  std::ranges::sort(values);
  const auto repeat = std::ranges::adjacent_find(values);
  TORCH_CHECK_VALUE(repeat == values.end(), op, ": unsorted_indices must name each row once, got ",
                    *repeat, " twice");
}

}  // namespace

Packed Pack(const at::Tensor& x, const at::Tensor& lengths, const PackOptions& options) {
  constexpr std::string_view kOp = "pack";
  TORCH_CHECK_VALUE(x.dim() >= 2, kOp, ": x must have a batch and a time axis, got shape ",
                    x.sym_sizes());
  const int64_t batch = options.batch_first ? 0 : 1;
  const std::vector<int64_t> values =
      ReadIntegers(kOp, "lengths", lengths, 1, x.sym_size(1 - batch).maybe_as_int());
  TORCH_CHECK_VALUE(std::ssize(values) == x.size(batch), kOp, ": lengths must have shape [",
                    x.size(batch), "], got ", lengths.sizes());
  TORCH_CHECK_VALUE(x.numel() > 0, kOp, ": x must not be empty, got shape ", x.sizes());

  Packed packed;
  at::Tensor rows = x;
  at::Tensor descending = lengths.to(at::kCPU, at::kLong).contiguous();
  if (options.enforce_sorted) {
    CheckDescending(kOp, "with enforce_sorted, lengths", values);
  } else {
    at::Tensor order;
    std::tie(descending, order) = descending.sort(/*stable=*/true, 0, /*descending=*/true);
    packed.sorted_indices = order.to(x.device());
    packed.unsorted_indices = order.argsort().to(x.device());
    rows = x.index_select(batch, *packed.sorted_indices);
  }
  std::tie(packed.data, packed.batch_sizes) =
      at::_pack_padded_sequence(rows, descending, options.batch_first);
  return packed;
}

Unpacked Unpack(const Packed& packed, const UnpackOptions& options) {
  constexpr std::string_view kOp = "unpack";
  const at::Tensor& data = packed.data;
  TORCH_CHECK_VALUE(data.dim() >= 1, kOp, ": data must have at least one axis, got a scalar");
  CheckFillValue(kOp, options.value, data.scalar_type());
  const std::vector<int64_t> sizes =
      ReadIntegers(kOp, "batch_sizes", packed.batch_sizes, 1, data.sym_size(0).maybe_as_int());
  TORCH_CHECK_VALUE(!sizes.empty(), kOp, ": batch_sizes must have at least one step, got none");
  CheckDescending(kOp, "batch_sizes", sizes);
  const int64_t total = std::reduce(sizes.begin(), sizes.end());
  TORCH_CHECK_VALUE(total == data.size(0), kOp, ": batch_sizes must add up to the ", data.size(0),
                    " rows of data, got ", total);
  const int64_t longest = std::ssize(sizes);
  const int64_t steps = options.total_length.value_or(longest);
  TORCH_CHECK_VALUE(steps >= longest, kOp, ": total_length must be at least ", longest,
                    ", the longest row's length, got ", steps);
  TORCH_CHECK_VALUE(!packed.sorted_indices || packed.unsorted_indices, kOp,
                    ": sorted_indices needs unsorted_indices, its inverse, got none");
  if (packed.unsorted_indices) CheckPermutation(kOp, *packed.unsorted_indices, sizes.front());

  auto [values, lengths] =
      at::_pad_packed_sequence(data, packed.batch_sizes.to(at::kCPU, at::kLong).contiguous(),
                               options.batch_first, options.value, steps);
  if (!packed.unsorted_indices) return {values, lengths};
  const at::Tensor order = packed.unsorted_indices->to(at::kLong);
  return {values.index_select(options.batch_first ? 0 : 1, order.to(data.device())),
          lengths.index_select(0, order.cpu())};
}

}  // namespace lengthwise::ops
