// All that Lengthwise asks of CUDA. It is thin, so that the rest can be tested with no GPU.
#ifndef LENGTHWISE_CORE_RUNTIME_GPU_H_
#define LENGTHWISE_CORE_RUNTIME_GPU_H_

#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"

#include "core/engine/batch_runner.h"
#include "core/runtime/backend.h"

namespace lengthwise {

// One stream of work on one GPU, which no other model uses. Methods throw. Destroying it gives
// unused memory back to the GPU, so it should outlive its model's tensors.
class GpuStream {
 public:
  struct Graph {
    std::function<void()> replay;  // Call inside Enqueue.
    Tensors outputs;  // Where each replay writes. The next graph to run may overwrite them.
  };

  virtual ~GpuStream() = default;

  virtual c10::Device device() const = 0;
  virtual c10::TensorOptions PinnedOptions() const = 0;

  // Calls `work` with this as the current stream. Returns a function that sleeps until the device
  // has done it, and may be called from any thread.
  virtual std::function<void()> Enqueue(absl::FunctionRef<void()> work) = 0;

  // Call inside Enqueue. The host must leave both tensors alone until that work is done.
  virtual void Copy(const at::Tensor& from, const at::Tensor& to) = 0;

  // Records what `forward` launches, and fails if it waits for the device, as it does to read a
  // value. All of a stream's graphs share one pool of memory, and last until DropGraphs.
  virtual Graph Capture(std::function<Tensors()> forward) = 0;
  virtual void DropGraphs() = 0;

  // The kind of error that this thread has just caught. A compiled module does not always say.
  // Never throws.
  virtual BatchFault Diagnose() = 0;

  virtual double FreeMemoryShare() = 0;
};

// 0 in a build without CUDA, which then has nothing to pass to the other two.
int GpuCount();
int GpuCapability(int index);  // 90 for an H100.
std::unique_ptr<GpuStream> OpenGpuStream(int index);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_GPU_H_
