// The weights of a call that multiplies: its `weight` and `bias`, and for int8 their scales.
//
// An int8 weight stands for weight * weight_scale, and takes input * input_scale + input_shift.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_LAYER_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_LAYER_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "core/runtime/graph/binder.h"
#include "core/runtime/graph/fused/matrices.h"

namespace lengthwise::graph {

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
