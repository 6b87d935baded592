// The choice of a kernel for a convolution.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_CONVOLVERS_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_CONVOLVERS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>

#include "core/kernels/kernels.h"
#include "core/runtime/graph/binder.h"
#include "core/runtime/graph/fused/sliding.h"

namespace lengthwise::graph {

// A kernel, with a call's weights, bias and activation.
struct Convolver {
  std::function<void(const Images&, kernels::Threads)> run;
  // Whether it computes a few lines at a time as fast as all at once, and to the same bits.
  bool takes_stripes;
};

// `weight` is the call's, as it is stored. `is_dense` is its Sliding's.
Convolver ChooseConvolver(Binder& binder, const at::Tensor& weight, int64_t groups, bool is_dense);

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_CONVOLVERS_H_
