// Tensor operations for data of varying length. Linking the library also registers each of them as
// `torch.ops.lengthwise.*`, for the models that call them.
//
// They run inside models, among LibTorch's own operators, so they fail the same way: a bad argument
// throws c10::ValueError, which says what was expected and what came. Gradients flow through all of
// them, and all but Pack and Unpack take symbolic sizes. Negative axes count from the end.
// Thread-safe.
#ifndef LENGTHWISE_OPS_H_
#define LENGTHWISE_OPS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "ATen/core/Tensor.h"

namespace lengthwise::ops {

// Where a row's padding goes: after its data or before it.
enum class Side : uint8_t { kPost, kPre };

// Which axes hold what. Lengths are [rows] for one length axis, or [rows, axes] for any number.
struct Axes {
  int64_t batch = 0;
  std::vector<int64_t> length = {1};
};

struct PadOptions {
  at::Scalar value = 0;
  Side side = Side::kPost;
  Axes axes;
};

// Copies the left-aligned rows of `x` to a tensor whose length axes have the sizes `max_length`.
// Longer rows keep their head. A length must lie between 0 and its axis's size in `x`.
//   [[1, 2, 9], [3, 4, 5]], lengths [2, 3], max_length 4  ->  [[1, 2, 0, 0], [3, 4, 5, 0]]
at::Tensor PadToLength(const at::Tensor& x, const at::Tensor& lengths,
                       c10::SymIntArrayRef max_length, const PadOptions& options = {});

// Overwrites the cells past each length with `value`. A length beyond its axis has no such cells;
// a negative one is an error.
void PadToLengthInPlace(const at::Tensor& x, const at::Tensor& lengths, const at::Scalar& value = 0,
                        const Axes& axes = {});

// The layout that recurrent layers take.
//   [[1, 0, 0], [2, 3, 4]], lengths [1, 3]  ->  data [2, 1, 3, 4], batch_sizes [2, 1, 1]
struct Packed {
  at::Tensor data;         // Step 0 of every row, longest row first, then step 1, and so on.
  at::Tensor batch_sizes;  // The number of rows that have each step; int64, on the CPU.
  // The rows from longest to shortest, and its inverse. Unset with `enforce_sorted`.
  std::optional<at::Tensor> sorted_indices;
  std::optional<at::Tensor> unsorted_indices;
};

struct PackOptions {
  bool batch_first = true;
  // Saves a copy, but rows that are not longest first become an error.
  bool enforce_sorted = false;
};

// Every row needs a length between 1 and the time axis's size. Equal rows keep their order.
Packed Pack(const at::Tensor& x, const at::Tensor& lengths, const PackOptions& options = {});

struct UnpackOptions {
  bool batch_first = true;
  at::Scalar value = 0;
  // Unset: the longest row's length. Less than that is an error.
  std::optional<int64_t> total_length;
};

struct Unpacked {
  at::Tensor values;
  at::Tensor lengths;  // int64, on the CPU.
};

// Undoes Pack: the rows are in their original order.
Unpacked Unpack(const Packed& packed, const UnpackOptions& options = {});

// The axes from `begin` up to but not including `end`. Unset: through the last.
struct AxisRange {
  int64_t begin = 0;
  std::optional<int64_t> end;
};

// Replaces the axes `lhs` of `x` by the axes `rhs` of `ref`, which must hold as many elements.
// A view where the strides allow one.
at::Tensor ReshapeLike(const at::Tensor& x, const at::Tensor& ref, const AxisRange& lhs = {},
                       const AxisRange& rhs = {});

// Splits the first axis of `x` into the first two of `ref`.
//   x [6, 8], ref [2, 3, 5]  ->  [2, 3, 8]
at::Tensor SplitLike(const at::Tensor& x, const at::Tensor& ref);

// Replace the trailing axes of `x`, which must be `input_shape`, by `output_shape`. View never
// copies, and throws c10::Error if it would have to; Reshape copies only then.
//   x [7, 4, 3], input_shape [4, 3], output_shape [12]  ->  [7, 12]
at::Tensor View(const at::Tensor& x, c10::SymIntArrayRef input_shape,
                c10::SymIntArrayRef output_shape);
at::Tensor Reshape(const at::Tensor& x, c10::SymIntArrayRef input_shape,
                   c10::SymIntArrayRef output_shape);

struct LocalOptions {
  int64_t kernel_width = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  // How many elements to drop from each end first.
  int64_t start_offset = 0;
  int64_t end_offset = 0;
};

// A view [..., windows, kernel_width] of the whole windows along the last axis. There must be one.
//   out[..., i, j] = x[..., start_offset + i * stride + j * dilation]
at::Tensor Local(const at::Tensor& x, const LocalOptions& options);

// What the windows of different dilations have in common: their last element (causal), their
// middle, or their first.
enum class Justification : uint8_t { kForward, kCenter, kBackward };

struct DilocalOptions {
  int64_t kernel_width = 1;
  int64_t stride = 1;
  std::vector<int64_t> dilations = {1};
  // True: a window for every `stride` elements. False: as many as Local gives at dilation 1.
  bool pad_to_input = true;
  at::Scalar pad_value = 0;
  Justification justification = Justification::kCenter;
};

// A copy [..., dilations, windows, kernel_width] of aligned windows along the last axis, with
// `pad_value` where they reach outside `x`.
at::Tensor Dilocal(const at::Tensor& x, const DilocalOptions& options);

}  // namespace lengthwise::ops

#endif  // LENGTHWISE_OPS_H_
