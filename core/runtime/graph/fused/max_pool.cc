// max_pool: the largest of each window.
#include "core/runtime/graph/fused/sliding.h"
#include "core/runtime/graph/fused/support.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {

Step BindMaxPool(Binder& binder) {
  constexpr int64_t kMostTaps = 1 << 12;
  return [sliding = Sliding(binder, binder.Integers("taps", {.least = 1, .most = kMostTaps})),
          uses_kernels = binder.target().uses_kernels, result = binder.Result()](Frame& frame) {
    if (!uses_kernels || sliding.TypeOfInput(frame) != c10::kFloat)
      return frame.Set(result, sliding.PlainMaxPool(frame));
    const Images images = sliding.Prepare(frame, /*residual=*/{}, std::nullopt);
    kernels::Fastest().filter(images.AsFilter(), TorchThreads());
    frame.Set(result, images.output);
  };
}

}  // namespace lengthwise::graph
