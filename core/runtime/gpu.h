// All that Lengthwise asks of CUDA. It is thin, so that the rest can be tested with no GPU.
#ifndef LENGTHWISE_CORE_RUNTIME_GPU_H_
#define LENGTHWISE_CORE_RUNTIME_GPU_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"

#include "core/engine/batch_runner.h"
#include "core/runtime/backend.h"

namespace lengthwise {

// In bytes, for a whole GPU.
struct GpuMemory {
  int64_t reserved = 0;  // By LibTorch's allocator: tensors, graphs and its cache.
  int64_t free = 0;      // How much more it may reserve.
};

// One stream of work on one GPU, which no other model uses. Methods throw. Destroying it gives
// unused memory back to the GPU, so it should outlive its model's tensors.
class GpuStream {
 public:
  virtual ~GpuStream() = default;

  virtual c10::Device device() const = 0;

  // Host memory that Copy need not wait for. Freeing it never throws, even on a lost GPU.
  virtual std::shared_ptr<void> AllocatePinned(size_t bytes) = 0;

  // Calls `work` with this as the current stream. Returns a function that sleeps until the device
  // has done it, and may be called from any thread.
  virtual std::function<void()> Enqueue(absl::FunctionRef<void()> work) = 0;

  // Call inside Enqueue or Capture. `to` is contiguous, and has the type and the sizes of `from`.
  // Whichever is on the host must be kept, and left alone, until that work is done.
  virtual void Copy(const at::Tensor& from, const at::Tensor& to) = 0;

  // Runs `work` to its end, which loads the kernels and allocates the workspaces that a capture
  // must not. Fails if it waits for the device, as it does to read a value.
  virtual void Rehearse(absl::FunctionRef<void()> work) = 0;

  // Records what `work`, which has been rehearsed, launches. Returns a function that replays it,
  // inside Enqueue. All of a stream's graphs take their working memory from one pool, and last
  // until DropGraphs.
  virtual std::function<void()> Capture(std::function<void()> work) = 0;
  virtual void DropGraphs() = 0;

  // Waits for the stream, and gives the kind of error that this thread has just caught. A compiled
  // module does not always say. Never throws.
  virtual BatchFault Diagnose() = 0;

  // Gives the GPU the memory that LibTorch keeps for reuse, which neither a compiled model's
  // weights nor a capture can take.
  virtual void EmptyCache() = 0;
  virtual GpuMemory Memory() = 0;
};

// 0 in a build without CUDA.
int GpuCount();

// If GpuCount is 0: the cause, and its fix.
std::string WhyNoGpu();

// These take an index below GpuCount.
int GpuCapability(int index);  // 90 for an H100.
std::unique_ptr<GpuStream> OpenGpuStream(int index);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_GPU_H_
