// A weight in the kernels' layout, and in the form that this processor multiplies fastest.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_MATRICES_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_MATRICES_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/kernels/balanced_matrix.h"
#include "core/kernels/matrix.h"
#include "core/runtime/graph/binder.h"

namespace lengthwise::graph {

// The kernels read a convolution's inputs with the channels last.
inline at::Tensor InKernelOrder(const at::Tensor& weight) {
  return weight.movedim(1, -1).flatten(1);
}

// Calls with one weight, and an embedding that is tied to one, share it.
struct Matrices {
  // The weight is [groups * outputs, inputs], or a convolution's [groups * outputs, channels,
  // taps...]. With no `groups` it is [groups, outputs, inputs], as experts have it.
  static std::shared_ptr<const Matrices> Of(const Target& target, const std::string& name,
                                            std::optional<int64_t> groups);

  // A group for each of Winograd's points, from a weight that is `stored` as [outputs, channels, 3,
  // 3]. Null if it is of another shape, or if that would not pay.
  static std::shared_ptr<const Matrices> PointsOf(const Target& target, const std::string& name,
                                                  const at::Tensor& stored);

  // All but the bias, and int8's scales.
  kernels::Weights ForGroup(int64_t group) const;

  // One output's weights as they are stored. Not for integers.
  void LookUp(int64_t output, float* row) const;

  std::vector<int64_t> shape;  // As it is stored.
  int64_t groups;
  kernels::MatrixLayout layout;  // Of one group.
  at::Tensor memory;
  at::Tensor sums;                                // For int8, of each output's weights.
  std::vector<kernels::BalancedMatrix> balanced;  // One for each group, or none.
};

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_MATRICES_H_
