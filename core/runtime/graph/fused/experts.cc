// expert_linear: each cell of `input` gets the linear layer that `experts` names for it, or zeros
// if it names none. `weight` is [experts, outputs, inputs].
#include <ATen/ops/linear.h>
#include <ATen/ops/where.h>

#include <algorithm>

#include "core/runtime/graph/fused/layer.h"
#include "core/runtime/graph/fused/support.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

at::Tensor ApplyExperts(const KernelLayer& layer, const at::Tensor& given,
                        const at::Tensor& experts, Workspace& workspace) {
  const int64_t depth = layer.matrices().layout.inputs;
  const int64_t width = layer.matrices().layout.outputs;
  c10::DimVector sizes(experts.sizes());
  sizes.push_back(depth);
  RequireSizes("input", given, sizes);
  sizes.back() = width;
  const at::Tensor input = Dense(given);
  const at::Tensor chosen = experts.contiguous();
  std::vector<std::vector<int64_t>> cells(layer.matrices().groups);
  for (int64_t cell = 0;
       const int64_t expert : std::span(chosen.const_data_ptr<int64_t>(), chosen.numel())) {
    if (expert >= 0 && expert < std::ssize(cells)) cells[expert].push_back(cell);
    ++cell;
  }
  at::Tensor output = workspace.Empty(sizes).zero_();
  for (int64_t expert = 0; expert < std::ssize(cells); ++expert) {
    const int64_t rows = std::ssize(cells[expert]);
    if (rows == 0) continue;
    const at::Tensor gathered = workspace.Empty({rows, depth + width});
    auto* const inputs = gathered.data_ptr<float>();
    float* const outputs = inputs + rows * depth;
    for (int64_t row = 0; row < rows; ++row)
      std::copy_n(FloatsOf(input) + cells[expert][row] * depth, depth, inputs + row * depth);
    kernels::Fastest().multiply({.input = inputs,
                                 .weights = layer.ForGroup(expert),
                                 .output = outputs,
                                 .output_stride = width,
                                 .rows = rows,
                                 .depth = depth,
                                 .width = width},
                                TorchThreads());
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(outputs + row * width, width,
                  output.data_ptr<float>() + cells[expert][row] * width);
    }
  }
  return AsType(std::move(output), given.scalar_type());
}

// Every expert gets every cell, since choosing its own would mean waiting for the device.
at::Tensor ApplyExperts(const PlainLayer& layer, const at::Tensor& input, const at::Tensor& experts,
                        Workspace& /*workspace*/) {
  at::Tensor output = input.new_zeros({});
  for (int64_t expert = 0; expert < layer.weight.size(0); ++expert) {
    const at::Tensor bias = layer.bias.defined() ? layer.bias[expert] : layer.bias;
    output = at::where(experts.eq(expert).unsqueeze(-1),
                       at::linear(input, layer.weight[expert], bias), output);
  }
  return output;
}

template <typename Layer>
Step ExpertStep(Binder& binder, Layer layer) {
  return [layer = std::move(layer), input = binder.Input("input"),
          experts = binder.Input("experts"), result = binder.Result()](Frame& frame) {
    frame.Set(result,
              ApplyExperts(layer, frame.Tensor(input), frame.Tensor(experts), frame.workspace()));
  };
}

}  // namespace

Step BindExpertLinear(Binder& binder) {
  if (binder.target().uses_kernels) return ExpertStep(binder, KernelLayer(binder, std::nullopt));
  return ExpertStep(binder, PlainLayer(binder, /*groups=*/1));
}

}  // namespace lengthwise::graph
