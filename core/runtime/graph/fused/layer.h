// The weights of a call that multiplies: its `weight` and `bias`, and for int8 their scales.
//
// An int8 weight stands for weight * weight_scale, and takes input * input_scale + input_shift.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_LAYER_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_LAYER_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/kernels/matrix.h"
#include "core/runtime/graph/binder.h"

namespace lengthwise::graph {

// A weight in the kernels' layout. Layers with one weight, and an embedding that is tied to one,
// share it.
struct Matrices {
  // The weight is [groups * outputs, inputs], or a convolution's [groups * outputs, channels,
  // taps...]. With no `groups` it is [groups, outputs, inputs], as experts have it.
  static std::shared_ptr<const Matrices> Of(Weights& weights, const std::string& name,
                                            std::optional<int64_t> groups);

  const kernels::Word* words(int64_t group) const;

  std::vector<int64_t> shape;  // As it is stored.
  int64_t groups;
  kernels::MatrixLayout layout;  // Of one group.
  at::Tensor memory;
  at::Tensor sums;  // For int8, of each output's weights.
};

class KernelLayer {
 public:
  KernelLayer(Binder& binder, std::optional<int64_t> groups);

  const Matrices& matrices() const { return *matrices_; }
  kernels::Weights ForGroup(int64_t group) const;

 private:
  std::shared_ptr<const Matrices> matrices_;
  at::Tensor per_output_;  // [groups, the bias and for int8 the scale and the sum, padded outputs]
  at::Tensor per_input_;   // For int8: [groups, the scale and the shift, padded inputs]
};

// For the plain definitions. An int8 layer becomes the float32 one that it stands for, which unlike
// the kernels does not round its input.
struct PlainLayer {
  PlainLayer(Binder& binder, int64_t groups);

  at::Tensor weight;
  at::Tensor bias;  // May be undefined.
};

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_LAYER_H_
