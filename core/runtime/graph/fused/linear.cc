// linear: norm(activation(input x weight + bias + residual)), cut into `widths` along the last
// axis.
#include <ATen/ops/_addmm_activation.h>
#include <ATen/ops/linear.h>

#include <numeric>
#include <optional>

#include "core/runtime/graph/fused/layer.h"
#include "core/runtime/graph/fused/support.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

using kernels::Activation;

class Linear {
 public:
  explicit Linear(Binder& binder)
      : input_(binder.Input("input")),
        residual_(binder.OptionalInput("residual")),
        activation_(ActivationOf(binder)),
        widths_(binder.Integers("widths", {.least = 1, .most = INT32_MAX})),
        results_(binder.Results(std::max<size_t>(widths_.size(), 1))) {
    if (binder.Find("norm_epsilon") != nullptr) norm_.emplace(binder, "norm_", /*centred=*/true);
  }

  at::Tensor Apply(const KernelLayer& layer, Frame& frame) const {
    const kernels::MatrixLayout& layout = layer.matrices().layout;
    const at::Tensor& given = frame[input_].toTensor();
    TORCH_CHECK(given.dim() > 0 && given.size(-1) == layout.inputs, "`input` must end with ",
                layout.inputs, " features, got ", given.sizes());
    c10::DimVector sizes(given.sizes());
    sizes.back() = layout.outputs;
    const at::Tensor input = Dense(given);
    const at::Tensor residual = Dense(frame.Tensor(residual_));
    RequireSizes("residual", residual, sizes);
    const kernels::Norm norm = norm_ ? norm_->ForKernels(layout.outputs) : kernels::Norm();
    at::Tensor output = frame.workspace().Empty(sizes);
    kernels::Fastest().multiply({.input = FloatsOf(input),
                                 .weights = layer.ForGroup(0),
                                 .residual = FloatsOf(residual),
                                 .activation = activation_,
                                 .norm = norm_ ? &norm : nullptr,
                                 .output = output.data_ptr<float>(),
                                 .output_stride = layout.outputs,
                                 .rows = input.numel() / layout.inputs,
                                 .depth = layout.inputs,
                                 .width = layout.outputs},
                                TorchThreads());
    return AsType(std::move(output), given.scalar_type());
  }

  at::Tensor Apply(const PlainLayer& layer, Frame& frame) const {
    const at::Tensor& input = frame[input_].toTensor();
    at::Tensor output;
    if (ActivatesInProduct(layer, input)) {
      c10::DimVector sizes(input.sizes());
      sizes.back() = layer.weight.size(0);
      output = at::_addmm_activation(layer.bias, input.reshape({-1, input.size(-1)}),
                                     layer.weight.t(), 1, 1, activation_ != Activation::kRelu)
                   .view(sizes);
    } else {
      output = at::linear(input, layer.weight, layer.bias);
      if (residual_.given()) output.add_(frame.Tensor(residual_));
      output = Activated(output, activation_);
    }
    return norm_ ? norm_->Plain(output) : output;
  }

  void SetResults(at::Tensor output, Frame& frame) const {
    if (widths_.empty()) return frame.Set(results_.front(), std::move(output));
    TORCH_CHECK(std::reduce(widths_.begin(), widths_.end()) == output.size(-1),
                "`widths` must add up to ", output.size(-1));
    c10::DimVector sizes(output.sizes());
    int64_t start = output.storage_offset();
    for (size_t i = 0; i < widths_.size(); start += widths_[i++] * output.stride(-1)) {
      sizes.back() = widths_[i];
      frame.Set(results_[i], output.as_strided(sizes, output.strides(), start));
    }
  }

 private:
  // cuBLAS has only the tanh form of GELU, whose difference from the other 16 bits cannot show.
  bool ActivatesInProduct(const PlainLayer& layer, const at::Tensor& input) const {
    const bool fits = activation_ == Activation::kRelu || activation_ == Activation::kGeluTanh ||
                      (activation_ == Activation::kGelu && IsNarrow(input.scalar_type()));
    return fits && input.is_cuda() && input.dim() > 0 && layer.bias.defined() && !residual_.given();
  }

  Operand input_;
  Operand residual_;
  Activation activation_;
  std::optional<Norm> norm_;
  std::vector<int64_t> widths_;
  std::vector<int> results_;
};

template <typename Layer>
Step LinearStep(Binder& binder, Layer layer) {
  return [linear = Linear(binder), layer = std::move(layer)](Frame& frame) {
    linear.SetResults(linear.Apply(layer, frame), frame);
  };
}

}  // namespace

Step BindLinear(Binder& binder) {
  if (!binder.target().uses_kernels) return LinearStep(binder, PlainLayer(binder, /*groups=*/1));
  KernelLayer layer(binder, /*groups=*/1);
  TORCH_CHECK(layer.matrices().shape.size() == 2, "`weight` must have two axes");
  return LinearStep(binder, std::move(layer));
}

}  // namespace lengthwise::graph
