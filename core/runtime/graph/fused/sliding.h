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

// A call's images in memory, and room for its result.
struct Images {
  // With no weights, which is max pooling.
  kernels::Filter AsFilter() const;

  at::Tensor input;
  at::Tensor residual;
  at::Tensor output;
  kernels::Window window;
};

// How a window moves over the images.
class Sliding {
 public:
  Sliding(Binder& binder, at::IntArrayRef taps);

  // Whether it has neither a stride nor a dilation.
  bool is_dense() const;

  // With no `outputs`, there are as many as channels.
  Images Prepare(Frame& frame, const Operand& residual, std::optional<int64_t> outputs) const;

  c10::ScalarType TypeOfInput(const Frame& frame) const {
    return frame[input_].toTensor().scalar_type();
  }

  at::Tensor PlainConvolution(const Frame& frame, const at::Tensor& weight, const at::Tensor& bias,
                              int64_t groups) const;
  at::Tensor PlainMaxPool(const Frame& frame) const;

 private:
  kernels::Sweep SweepOf(const at::Tensor& input, int axis) const;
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
