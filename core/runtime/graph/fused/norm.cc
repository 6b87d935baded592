// norm: layer normalization, or RMS normalization, of input + residual along the last axis.
#include <array>

#include "core/runtime/graph/fused/support.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

at::Tensor Normalize(const Norm& norm, at::Tensor input, const at::Tensor& residual,
                     Workspace& workspace) {
  if (!input.is_contiguous()) input = workspace.Empty(input.sizes()).copy_(input);
  const int64_t width = input.size(-1);
  at::Tensor output = workspace.Reuse(input);
  kernels::Fastest().normalize({.input = FloatsOf(input),
                                .input_stride = width,
                                .residual = FloatsOf(residual),
                                .norm = norm.ForKernels(width),
                                .output = output.data_ptr<float>(),
                                .rows = input.numel() / width,
                                .width = width},
                               TorchThreads());
  return output;
}

}  // namespace

Step BindNorm(Binder& binder) {
  constexpr auto kKinds = std::to_array<std::string_view>({"layer", "rms"});
  return [norm = Norm(binder, "", /*centred=*/binder.Choice("kind", kKinds) == 0),
          input = binder.Input("input"), residual = binder.OptionalInput("residual"),
          uses_kernels = binder.target().uses_kernels, result = binder.Result()](Frame& frame) {
    at::Tensor x = frame.Take(input);
    const at::Tensor added = frame.Tensor(residual);
    RequireSizes("residual", added, x.sizes());
    if (uses_kernels && IsFloat32(x) && x.numel() > 0)
      return frame.Set(result, Normalize(norm, std::move(x), Dense(added), frame.workspace()));
    frame.Set(result, norm.Plain(added.defined() ? x + added : x));
  };
}

}  // namespace lengthwise::graph
