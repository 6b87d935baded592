#include "core/runtime/graph/fused/convolvers.h"

#include <ATen/ops/zeros.h>

#include <array>

#include "core/runtime/graph/fused/layer.h"
#include "core/runtime/graph/fused/support.h"

namespace lengthwise::graph {
namespace {

using kernels::Threads;

// Larger weights would leave the cache between one stripe and the next.
constexpr int64_t kMostWeightsForStripes = 1 << 16;

// Zeros if the call has none.
at::Tensor BiasOf(Binder& binder, int64_t outputs) {
  const at::Tensor bias = binder.OptionalWeight("bias");
  RequireSizes("bias", bias, {outputs});
  return bias.defined() ? Dense(bias) : at::zeros({outputs});
}

// Whether each group has as many outputs as channels, and too few to fill a product's tiles.
bool HasNarrowGroups(const at::Tensor& weight, int64_t groups) {
  return groups > 1 && weight.is_floating_point() && weight.size(0) == groups * weight.size(1) &&
         kernels::kLineWidth % weight.size(1) == 0;
}

auto ByFilter(Binder& binder, const at::Tensor& weight) {
  const at::Tensor taps = weight.dim() == 3 ? weight.unsqueeze(2) : weight;
  return [weights = Dense(taps.permute({2, 1, 3, 0})), bias = BiasOf(binder, weight.size(0)),
          activation = ActivationOf(binder)](const Images& images, Threads threads) {
    kernels::Filter job = images.AsFilter();
    job.weights = FloatsOf(weights);
    job.bias = FloatsOf(bias);
    job.activation = activation;
    job.group = weights.size(1);
    kernels::Fastest().filter(job, threads);
  };
}

auto ByWinograd(Binder& binder, const std::shared_ptr<const Matrices>& points) {
  return [points, bias = BiasOf(binder, points->layout.outputs),
          zeros = at::zeros({points->layout.padded_outputs()}),
          activation = ActivationOf(binder)](const Images& images, Threads threads) {
    std::array<kernels::Weights, kernels::kWinogradPoints> weights{};
    for (int point = 0; point < kernels::kWinogradPoints; ++point) {
      weights[point] = points->ForGroup(point);
      weights[point].bias = FloatsOf(zeros);
    }
    kernels::Fastest().convolve_3x3({.input = images.input,
                                     .window = images.window,
                                     .images = images.count,
                                     .points = weights.data(),
                                     .bias = FloatsOf(bias),
                                     .residual = images.residual,
                                     .activation = activation,
                                     .output = images.output,
                                     .width = points->layout.outputs},
                                    threads);
  };
}

bool IsPointwise(const kernels::Sweep& sweep) {
  return sweep.taps == 1 && sweep.stride == 1 && sweep.padding == 0 &&
         sweep.positions == sweep.size;
}

auto ByPatches(Binder& binder, int64_t groups) {
  return [layer = KernelLayer(binder, groups), groups, activation = ActivationOf(binder)](
             const Images& images, Threads threads) {
    const kernels::MatrixLayout& layout = layer.matrices().layout;
    kernels::Window window = images.window;
    window.channels /= groups;
    const bool is_linear = groups == 1 && IsPointwise(window.down) && IsPointwise(window.across);
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t column = group * layout.outputs;
      kernels::Fastest().multiply(
          {.input = images.input + group * window.channels,
           .window = is_linear ? nullptr : &window,
           .weights = layer.ForGroup(group),
           .residual = images.residual != nullptr ? images.residual + column : nullptr,
           .activation = activation,
           .output = images.output + column,
           .output_stride = groups * layout.outputs,
           .rows = images.count * window.down.positions * window.across.positions,
           .depth = layout.inputs,
           .width = layout.outputs},
          threads);
    }
  };
}

}  // namespace

Convolver ChooseConvolver(Binder& binder, const at::Tensor& weight, int64_t groups, bool is_dense) {
  const bool is_small = weight.numel() <= kMostWeightsForStripes;
  if (HasNarrowGroups(weight, groups)) return {ByFilter(binder, weight), is_small};
  if (groups == 1 && is_dense) {
    // A pixel's bits depend on its place in its square, which a stripe would move.
    if (const auto points =
            Matrices::PointsOf(binder.target(), binder.NameOfWeight("weight"), weight))
      return {ByWinograd(binder, points), /*takes_stripes=*/false};
  }
  return {ByPatches(binder, groups), is_small};
}

}  // namespace lengthwise::graph
