// convolution: activation(convolve(input, weight) + bias + residual)
#include <vector>

#include "core/runtime/graph/fused/convolvers.h"
#include "core/runtime/graph/fused/layer.h"
#include "core/runtime/graph/fused/sliding.h"
#include "core/runtime/graph/fused/stripes.h"
#include "core/runtime/graph/fused/support.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

at::IntArrayRef TapsOf(at::IntArrayRef weight) {
  TORCH_CHECK(weight.size() > 2 && c10::multiply_integers(weight) > 0,
              "`weight` cannot have the shape ", weight);
  return weight.slice(2);
}

Step PlainStep(Binder& binder, int64_t groups) {
  const PlainLayer layer(binder, groups);
  return [layer, groups, sliding = Sliding(binder, TapsOf(layer.weight.sizes())),
          residual = binder.OptionalInput("residual"), activation = ActivationOf(binder),
          result = binder.Result()](Frame& frame) {
    const at::Tensor output = sliding.PlainConvolution(frame, layer.weight, layer.bias, groups);
    if (residual.given()) output.add_(frame.Tensor(residual));
    frame.Set(result, Activated(output, activation));
  };
}

struct Convolution {
  Convolution(Binder& binder, const at::Tensor& weight, int64_t groups)
      : sliding(binder, TapsOf(weight.sizes())),
        convolver(ChooseConvolver(binder, weight, groups, sliding.is_dense())),
        residual(binder.OptionalInput("residual")),
        channels(groups * weight.size(1)),
        outputs(weight.size(0)),
        result(binder.Result()) {}

  // For an input of `sizes`. It has no memory yet.
  Link AsLink(at::IntArrayRef sizes) const {
    const kernels::Window window = sliding.WindowOver(sizes);
    TORCH_CHECK(sizes[1] == channels, "`input` must have ", channels, " channels, got ", sizes);
    return {.convolver = &convolver,
            .images = {.count = sizes[0], .window = window},
            .outputs = outputs};
  }

  Sliding sliding;
  Convolver convolver;
  Operand residual;
  int64_t channels;
  int64_t outputs;
  int result;
};

// Calls in a row, each of whose results only the next one reads.
struct ConvolutionChain {
  void operator()(Frame& frame) const {
    at::Tensor images = frame.Tensor(calls.front().sliding.input());
    for (std::span<const Convolution> rest = calls; !rest.empty();)
      images = RunSome(rest, images, frame);
    frame.Set(calls.back().result, images);
  }

  // Takes from the front of `rest` as many as are better run together.
  static at::Tensor RunSome(std::span<const Convolution>& rest, const at::Tensor& given,
                            Frame& frame) {
    std::vector<Link> links;
    std::vector<at::Tensor> residuals;
    c10::DimVector sizes(given.sizes());
    for (; !rest.empty(); rest = rest.subspan(1)) {
      const Convolution& call = rest.front();
      Link link = call.AsLink(sizes);
      // A narrower type is rounded after each.
      if (!links.empty() && !(IsFloat32(given) && GainsFromStripes(links.back(), link))) break;
      sizes = call.sliding.SizesOfResult(sizes, call.outputs);
      const at::Tensor residual = frame.Tensor(call.residual);
      RequireSizes("residual", residual, sizes);
      link.images.residual =
          FloatsOf(residuals.emplace_back(ChannelsLast(residual, frame.workspace())));
      links.push_back(link);
    }
    const at::Tensor input = ChannelsLast(given, frame.workspace());
    const at::Tensor output = EmptyImages(sizes, frame.workspace());
    links.front().images.input = FloatsOf(input);
    links.back().images.output = output.data_ptr<float>();
    if (output.numel() > 0) RunInStripes(links, TorchThreads());
    return AsType(output, given.scalar_type());
  }

  std::vector<Convolution> calls;
};

}  // namespace

Step BindConvolution(Binder& binder) {
  const int64_t groups = binder.Integer("groups", {.least = 1, .most = kLargestAttribute}, 1);
  if (!binder.target().uses_kernels) return PlainStep(binder, groups);
  const at::Tensor weight = binder.target().weights.Stored(binder.NameOfWeight("weight"));
  return ConvolutionChain{{Convolution(binder, weight, groups)}};
}

bool JoinConvolutions(Step& first, const Step& second) {
  constexpr size_t kLongestChain = 16;
  auto* const chain = first.target<ConvolutionChain>();
  const auto* const next = second.target<ConvolutionChain>();
  if (chain == nullptr || next == nullptr || chain->calls.size() == kLongestChain) return false;
  const Convolution& call = next->calls.front();
  const Operand& input = call.sliding.input();
  if (input.slot != chain->calls.back().result || !input.is_last_use) return false;
  chain->calls.push_back(call);
  return true;
}

}  // namespace lengthwise::graph
