// gpu.h, on CUDA.
#include <ATen/Context.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>

#include <mutex>
#include <utility>

#include "core/base/catching.h"
#include "core/runtime/gpu.h"

namespace lengthwise {
namespace {

class CudaStream final : public GpuStream {
 public:
  explicit CudaStream(c10::DeviceIndex index)
      : stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/false, index)),
        pool_(at::cuda::graph_pool_handle()) {}

  // Memory that LibTorch keeps for an unloaded model would look taken to the next one's capture.
  ~CudaStream() override {
    Catching([] {
      c10::cuda::CUDACachingAllocator::emptyCache();
      return absl::OkStatus();
    }).IgnoreError();
  }

  c10::Device device() const override { return stream_.device(); }

  c10::TensorOptions PinnedOptions() const override {
    return c10::TensorOptions(c10::kCPU).pinned_memory(true);
  }

  std::function<void()> Enqueue(absl::FunctionRef<void()> work) override {
    const c10::cuda::CUDAStreamGuard current(stream_);
    work();
    cudaEvent_t event = nullptr;
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    std::shared_ptr<CUevent_st> done(event, cudaEventDestroy);
    C10_CUDA_CHECK(cudaEventRecord(event, stream_));
    return [done = std::move(done)] { C10_CUDA_CHECK(cudaEventSynchronize(done.get())); };
  }

  Graph Capture(std::function<Tensors()> forward) override {
    // LibTorch allows one capture at a time in a process.
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    const c10::cuda::CUDAStreamGuard current(stream_);
    forward();  // Loads kernels and allocates workspaces, which a capture must not.
    stream_.synchronize();

    auto graph = std::make_shared<at::cuda::CUDAGraph>();
    Tensors outputs;
    std::exception_ptr failure;
    // In this mode, other threads may go on serving other models.
    graph->capture_begin(pool_, cudaStreamCaptureModeThreadLocal);
    try {
      outputs = forward();
    } catch (...) {
      failure = std::current_exception();
    }
    graph->capture_end();  // Also after a failure, or the stream would stay in capture.
    if (failure) std::rethrow_exception(failure);
    return {.replay = [graph] { graph->replay(); }, .outputs = std::move(outputs)};
  }

  bool IsLost() override {
    (void)cudaGetLastError();  // Clears an error that does not last.
    return cudaStreamSynchronize(stream_) != cudaSuccess;
  }

  double FreeMemoryShare() override {
    const c10::cuda::CUDAGuard current(stream_.device());
    size_t free = 0;
    size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    return static_cast<double>(free) / static_cast<double>(total);
  }

 private:
  c10::cuda::CUDAStream stream_;
  c10::MempoolId_t pool_;
};

int Attribute(cudaDeviceAttr attribute, int index) {
  int value = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, attribute, index));
  return value;
}

}  // namespace

int GpuCount() { return c10::cuda::device_count(); }

int GpuCapability(int index) {
  return 10 * Attribute(cudaDevAttrComputeCapabilityMajor, index) +
         Attribute(cudaDevAttrComputeCapabilityMinor, index);
}

std::unique_ptr<GpuStream> OpenGpuStream(int index) {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  return std::make_unique<CudaStream>(static_cast<c10::DeviceIndex>(index));
}

}  // namespace lengthwise
