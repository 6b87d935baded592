// convolution: activation(convolve(input, weight) + bias + residual). max_pool: the largest of each
// window. Both take [count, channels, length] or [count, channels, height, width], and on the CPU
// they keep the channels last in memory.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/max_pool1d.h>
#include <ATen/ops/max_pool2d.h>

#include <cmath>

#include "core/runtime/graph/fused/layer.h"
#include "core/runtime/graph/fused/support.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

c10::DimVector ChannelsLastStrides(at::IntArrayRef sizes) {
  c10::DimVector strides(sizes.size(), 1);
  int64_t stride = sizes[1];
  for (size_t axis = sizes.size() - 1; axis > 1; stride *= sizes[axis--]) strides[axis] = stride;
  strides[0] = stride;
  return strides;
}

// In float32. It stays undefined if it is.
at::Tensor ChannelsLast(const at::Tensor& images, Workspace& workspace) {
  if (!images.defined()) return images;
  const c10::DimVector strides = ChannelsLastStrides(images.sizes());
  bool is_so = IsFloat32(images);
  for (int64_t axis = 0; axis < images.dim(); ++axis)
    is_so = is_so && (images.size(axis) == 1 || images.stride(axis) == strides[axis]);
  return is_so ? images : workspace.Empty(images.sizes(), strides).copy_(images);
}

// A call's images in memory, and room for its result.
struct Images {
  at::Tensor input;
  at::Tensor residual;
  at::Tensor output;
  kernels::Window window;
};

// How a window moves over the images.
class Sliding {
 public:
  Sliding(Binder& binder, at::IntArrayRef taps)
      : input_(binder.Input("input")),
        taps_(taps.vec()),
        stride_(binder.Integers("stride", {.least = 1, .most = kLargestAttribute})),
        dilation_(binder.Integers("dilation", {.least = 1, .most = kLargestAttribute})),
        before_(binder.Integers("before", {.most = kLargestAttribute})),
        after_(binder.Integers("after", {.most = kLargestAttribute})) {
    const size_t axes = taps_.size();
    TORCH_CHECK((axes == 1 || axes == 2) && stride_.size() == axes && dilation_.size() == axes &&
                    before_.size() == axes && after_.size() == axes,
                "needs a `stride`, a `dilation`, and padding `before` and `after`, for each of one "
                "or two axes");
  }

  // With no `outputs`, there are as many as channels.
  Images Prepare(Frame& frame, const Operand& residual, std::optional<int64_t> outputs) const {
    const at::Tensor& input = frame[input_].toTensor();
    TORCH_CHECK(input.dim() == 2 + std::ssize(taps_), "`input` cannot have the shape ",
                input.sizes());
    const bool is_flat = taps_.size() == 1;
    const kernels::Window window = {
        .down = is_flat ? kernels::Sweep{1, 1, 1, 0, 1, 1} : SweepOf(input, 0),
        .across = SweepOf(input, is_flat ? 0 : 1),
        .channels = input.size(1),
        .pixel_stride = input.size(1)};
    c10::DimVector sizes = {input.size(0), outputs.value_or(input.size(1))};
    if (!is_flat) sizes.push_back(window.down.positions);
    sizes.push_back(window.across.positions);
    RequireRoom(sizes);
    RequireSizes("residual", frame.Tensor(residual), sizes);
    Workspace& workspace = frame.workspace();
    return {.input = ChannelsLast(input, workspace),
            .residual = ChannelsLast(frame.Tensor(residual), workspace),
            .output = workspace.Empty(sizes, ChannelsLastStrides(sizes)),
            .window = window};
  }

  c10::ScalarType TypeOfInput(const Frame& frame) const {
    return frame[input_].toTensor().scalar_type();
  }

  at::Tensor PlainConvolution(const Frame& frame, const PlainLayer& layer, int64_t groups) const {
    const bool is_even = before_ == after_;
    const std::vector<int64_t> none(taps_.size());
    return at::convolution(is_even ? frame.Tensor(input_) : PaddedInput(frame, 0), layer.weight,
                           layer.bias, stride_, is_even ? before_ : none, dilation_,
                           /*transposed=*/false, none, groups);
  }

  at::Tensor PlainMaxPool(const Frame& frame) const {
    const auto pool = taps_.size() == 1 ? at::max_pool1d : at::max_pool2d;
    return pool(PaddedInput(frame, -INFINITY), taps_, stride_, {0}, dilation_, /*ceil_mode=*/false);
  }

 private:
  kernels::Sweep SweepOf(const at::Tensor& input, int axis) const {
    kernels::Sweep sweep = {input.size(2 + axis), taps_[axis], stride_[axis], before_[axis],
                            dilation_[axis]};
    RequireRoom({sweep.size});
    const int64_t room =
        sweep.size + before_[axis] + after_[axis] - sweep.dilation * (sweep.taps - 1) - 1;
    TORCH_CHECK(room >= 0 && sweep.size > 0, "an input of ", input.sizes(),
                " is smaller than the kernel");
    sweep.positions = room / sweep.stride + 1;
    return sweep;
  }

  at::Tensor PaddedInput(const Frame& frame, double fill) const {
    std::vector<int64_t> amounts;
    for (size_t axis = taps_.size(); axis-- > 0;)
      amounts.insert(amounts.end(), {before_[axis], after_[axis]});
    return at::constant_pad_nd(frame.Tensor(input_), amounts, fill);
  }

  Operand input_;
  std::vector<int64_t> taps_;
  std::vector<int64_t> stride_;
  std::vector<int64_t> dilation_;
  std::vector<int64_t> before_;
  std::vector<int64_t> after_;
};

at::IntArrayRef TapsOf(at::IntArrayRef weight) {
  TORCH_CHECK(weight.size() > 2 && c10::multiply_integers(weight) > 0,
              "`weight` cannot have the shape ", weight);
  return weight.slice(2);
}

void RequireChannels(const Images& images, int64_t channels) {
  TORCH_CHECK(images.input.size(1) == channels, "`input` must have ", channels, " channels, got ",
              images.input.sizes());
}

void RunFilter(const Images& images, const at::Tensor& weights, const at::Tensor& bias,
               kernels::Activation activation) {
  kernels::Fastest().filter({.input = FloatsOf(images.input),
                             .window = images.window,
                             .images = images.input.size(0),
                             .weights = FloatsOf(weights),
                             .bias = FloatsOf(bias),
                             .residual = FloatsOf(images.residual),
                             .activation = activation,
                             .output = images.output.data_ptr<float>()},
                            TorchThreads());
}

void MultiplyPatches(const KernelLayer& layer, Images images, kernels::Activation activation) {
  const kernels::MatrixLayout& layout = layer.matrices().layout;
  const int64_t groups = layer.matrices().groups;
  kernels::Window& window = images.window;
  window.channels /= groups;
  const auto is_plain = [](const kernels::Sweep& sweep) {
    return sweep.taps == 1 && sweep.stride == 1 && sweep.padding == 0 &&
           sweep.positions == sweep.size;
  };
  const bool is_linear = groups == 1 && is_plain(window.down) && is_plain(window.across);
  for (int64_t group = 0; group < groups && images.output.numel() > 0; ++group) {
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
      const at::Tensor output = sliding.PlainConvolution(frame, layer, groups);
      if (residual.given()) output.add_(frame.Tensor(residual));
      frame.Set(result, Activated(output, activation));
    };
  }

  Step Depthwise(Binder& binder, const at::Tensor& weight) const {
    const at::Tensor bias = binder.OptionalWeight("bias");
    RequireSizes("bias", bias, {groups});
    return [*this, sliding = Sliding(binder, TapsOf(weight.sizes())),
            weights = Dense(weight.flatten(1).t()),
            shifts = Dense(bias.defined() ? bias : weight.new_zeros({groups}))](Frame& frame) {
      const Images images = sliding.Prepare(frame, residual, groups);
      RequireChannels(images, groups);
      RunFilter(images, weights, shifts, activation);
      frame.Set(result, AsType(images.output, sliding.TypeOfInput(frame)));
    };
  }

  Step ByProducts(Binder& binder) const {
    const KernelLayer layer(binder, groups);
    return [*this, layer, sliding = Sliding(binder, TapsOf(layer.matrices().shape))](Frame& frame) {
      const std::vector<int64_t>& shape = layer.matrices().shape;
      const Images images = sliding.Prepare(frame, residual, shape[0]);
      RequireChannels(images, groups * shape[1]);
      MultiplyPatches(layer, images, activation);
      frame.Set(result, AsType(images.output, sliding.TypeOfInput(frame)));
    };
  }

  Operand residual;
  kernels::Activation activation;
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
  if (!binder.target().uses_kernels) return convolution.Plain(binder);
  if (convolution.groups == 1) return convolution.ByProducts(binder);
  const at::Tensor weight = binder.target().weights.Stored(binder.NameOfWeight("weight"));
  const bool is_depthwise = weight.is_floating_point() && weight.dim() > 2 &&
                            weight.size(0) == convolution.groups && weight.size(1) == 1;
  return is_depthwise ? convolution.Depthwise(binder, weight) : convolution.ByProducts(binder);
}

Step BindMaxPool(Binder& binder) {
  constexpr int64_t kMostTaps = 1 << 12;
  return [sliding = Sliding(binder, binder.Integers("taps", {.least = 1, .most = kMostTaps})),
          uses_kernels = binder.target().uses_kernels, result = binder.Result()](Frame& frame) {
    if (!uses_kernels || sliding.TypeOfInput(frame) != c10::kFloat)
      return frame.Set(result, sliding.PlainMaxPool(frame));
    const Images images = sliding.Prepare(frame, /*residual=*/{}, std::nullopt);
    RunFilter(images, /*weights=*/{}, /*bias=*/{}, kernels::Activation::kNone);
    frame.Set(result, images.output);
  };
}

}  // namespace lengthwise::graph
