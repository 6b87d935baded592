// convolution: activation(convolve(input, weight) + bias + residual)
#include <ATen/ops/zeros.h>

#include <array>
#include <functional>

#include "core/runtime/graph/fused/layer.h"
#include "core/runtime/graph/fused/sliding.h"
#include "core/runtime/graph/fused/support.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

using kernels::Activation;

at::IntArrayRef TapsOf(at::IntArrayRef weight) {
  TORCH_CHECK(weight.size() > 2 && c10::multiply_integers(weight) > 0,
              "`weight` cannot have the shape ", weight);
  return weight.slice(2);
}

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
  return [weights = Dense(taps.permute({2, 1, 3, 0})), bias = BiasOf(binder, weight.size(0))](
             const Images& images, Activation activation) {
    kernels::Filter job = images.AsFilter();
    job.weights = FloatsOf(weights);
    job.bias = FloatsOf(bias);
    job.activation = activation;
    job.group = weights.size(1);
    kernels::Fastest().filter(job, TorchThreads());
  };
}

auto ByWinograd(Binder& binder, const std::shared_ptr<const Matrices>& points) {
  return [points, bias = BiasOf(binder, points->layout.outputs),
          zeros = at::zeros({points->layout.padded_outputs()})](const Images& images,
                                                                Activation activation) {
    std::array<kernels::Weights, kernels::kWinogradPoints> weights{};
    for (int point = 0; point < kernels::kWinogradPoints; ++point) {
      weights[point] = points->ForGroup(point);
      weights[point].bias = FloatsOf(zeros);
    }
    kernels::Fastest().convolve_3x3({.input = FloatsOf(images.input),
                                     .window = images.window,
                                     .images = images.input.size(0),
                                     .points = weights.data(),
                                     .bias = FloatsOf(bias),
                                     .residual = FloatsOf(images.residual),
                                     .activation = activation,
                                     .output = images.output.data_ptr<float>(),
                                     .width = points->layout.outputs},
                                    TorchThreads());
  };
}

void MultiplyPatches(const KernelLayer& layer, Images images, Activation activation) {
  const kernels::MatrixLayout& layout = layer.matrices().layout;
  const int64_t groups = layer.matrices().groups;
  kernels::Window& window = images.window;
  window.channels /= groups;
  const auto is_plain = [](const kernels::Sweep& sweep) {
    return sweep.taps == 1 && sweep.stride == 1 && sweep.padding == 0 &&
           sweep.positions == sweep.size;
  };
  const bool is_linear = groups == 1 && is_plain(window.down) && is_plain(window.across);
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t column = group * layout.outputs;
    kernels::Fastest().multiply(
        {.input = FloatsOf(images.input) + group * window.channels,
         .window = is_linear ? nullptr : &window,
         .weights = layer.ForGroup(group),
         .residual = images.residual.defined() ? FloatsOf(images.residual) + column : nullptr,
         .activation = activation,
         .output = images.output.data_ptr<float>() + column,
         .output_stride = groups * layout.outputs,
         .rows = images.output.numel() / images.output.size(1),
         .depth = layout.inputs,
         .width = layout.outputs},
        TorchThreads());
  }
}

struct Convolution {
  Step Plain(Binder& binder) const {
    const PlainLayer layer(binder, groups);
    return [*this, layer, sliding = Sliding(binder, TapsOf(layer.weight.sizes()))](Frame& frame) {
      const at::Tensor output = sliding.PlainConvolution(frame, layer.weight, layer.bias, groups);
      if (residual.given()) output.add_(frame.Tensor(residual));
      frame.Set(result, Activated(output, activation));
    };
  }

  Step ByKernels(Binder& binder) const {
    const std::string name = binder.NameOfWeight("weight");
    const at::Tensor weight = binder.target().weights.Stored(name);
    const Sliding sliding(binder, TapsOf(weight.sizes()));
    const auto step = [&](auto convolve) -> Step {
      return [*this, sliding, convolve, outputs = weight.size(0),
              channels = groups * weight.size(1)](Frame& frame) {
        const Images images = sliding.Prepare(frame, residual, outputs);
        TORCH_CHECK(images.input.size(1) == channels, "`input` must have ", channels,
                    " channels, got ", images.input.sizes());
        if (images.output.numel() > 0) convolve(images, activation);
        frame.Set(result, AsType(images.output, sliding.TypeOfInput(frame)));
      };
    };
    if (HasNarrowGroups(weight, groups)) return step(ByFilter(binder, weight));
    if (groups == 1 && sliding.is_dense()) {
      if (const auto points = Matrices::PointsOf(binder.target(), name, weight))
        return step(ByWinograd(binder, points));
    }
    return step(std::bind_front(MultiplyPatches, KernelLayer(binder, groups)));
  }

  Operand residual;
  Activation activation;
  int64_t groups;
  int result;
};

}  // namespace

Step BindConvolution(Binder& binder) {
  const Convolution convolution = {
      .residual = binder.OptionalInput("residual"),
      .activation = ActivationOf(binder),
      .groups = binder.Integer("groups", {.least = 1, .most = kLargestAttribute}, 1),
      .result = binder.Result()};
  return binder.target().uses_kernels ? convolution.ByKernels(binder) : convolution.Plain(binder);
}

}  // namespace lengthwise::graph
