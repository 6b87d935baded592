// What convolutions and pooling share. Both take [count, channels, length] or [count, channels,
// height, width], and on the CPU they keep the channels last in memory.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_SLIDING_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_SLIDING_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "core/kernels/kernels.h"
#include "core/runtime/graph/binder.h"

namespace lengthwise::graph {

// Images in memory, with their channels last, and room for a result.
struct Images {
  // With no weights, which is max pooling.
  kernels::Filter AsFilter() const {
    return {
        .input = input, .window = window, .images = count, .residual = residual, .output = output};
  }

  const float* input;
  const float* residual;  // May be null.
  float* output;
  int64_t count;
  kernels::Window window;
};

// In float32. It stays undefined if it is.
at::Tensor ChannelsLast(const at::Tensor& images, Workspace& workspace);

at::Tensor EmptyImages(at::IntArrayRef sizes, Workspace& workspace);

// How a window moves over the images.
class Sliding {
 public:
  Sliding(Binder& binder, at::IntArrayRef taps);

  // Whether it has neither a stride nor a dilation.
  bool is_dense() const;

  const Operand& input() const { return input_; }

  // Both are for an input of `sizes`. With no `outputs`, there are as many as channels.
  kernels::Window WindowOver(at::IntArrayRef sizes) const;
  c10::DimVector SizesOfResult(at::IntArrayRef sizes, std::optional<int64_t> outputs) const;

  at::Tensor PlainConvolution(const Frame& frame, const at::Tensor& weight, const at::Tensor& bias,
                              int64_t groups) const;
  at::Tensor PlainMaxPool(const Frame& frame) const;

 private:
  kernels::Sweep SweepOf(at::IntArrayRef sizes, int axis) const;
  at::Tensor PaddedInput(const Frame& frame, double fill) const;

  Operand input_;
  std::vector<int64_t> taps_;
  std::vector<int64_t> stride_;
  std::vector<int64_t> dilation_;
  std::vector<int64_t> before_;
  std::vector<int64_t> after_;
};

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_SLIDING_H_
