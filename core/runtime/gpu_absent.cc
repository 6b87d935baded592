// gpu.h, for a LibTorch built without CUDA.
#include "core/runtime/gpu.h"

namespace lengthwise {

int GpuCount() { return 0; }

std::string WhyNoGpu() { return "this build of Lengthwise has no CUDA; use the cuda image"; }

int GpuCapability(int /*index*/) { TORCH_CHECK(false, "this build of Lengthwise has no CUDA"); }

std::unique_ptr<GpuStream> OpenGpuStream(int /*index*/) {
  TORCH_CHECK(false, "this build of Lengthwise has no CUDA");
}

}  // namespace lengthwise
