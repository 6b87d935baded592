// max_pool: the largest of each window.
#include "core/runtime/graph/fused/sliding.h"
#include "core/runtime/graph/fused/support.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {

Step BindMaxPool(Binder& binder) {
  constexpr int64_t kMostTaps = 1 << 12;
  return [sliding = Sliding(binder, binder.Integers("taps", {.least = 1, .most = kMostTaps})),
          uses_kernels = binder.target().uses_kernels, result = binder.Result()](Frame& frame) {
    const at::Tensor& given = frame[sliding.input()].toTensor();
    if (!uses_kernels || !IsFloat32(given)) return frame.Set(result, sliding.PlainMaxPool(frame));
    const at::Tensor output =
        EmptyImages(sliding.SizesOfResult(given.sizes(), std::nullopt), frame.workspace());
    const at::Tensor input = ChannelsLast(given, frame.workspace());
    const Images images = {.input = FloatsOf(input),
                           .output = output.data_ptr<float>(),
                           .count = input.size(0),
                           .window = sliding.WindowOver(input.sizes())};
    kernels::Fastest().filter(images.AsFilter(), TorchThreads());
    frame.Set(result, output);
  };
}

}  // namespace lengthwise::graph
