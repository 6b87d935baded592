// gpu.h, on CUDA.
#include <ATen/Context.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "core/base/catching.h"
#include "core/runtime/gpu.h"

namespace lengthwise {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

// LibTorch allows one capture at a time in a process, and no memory may be given back during one.
std::mutex capture_mutex;

// Streams are kept for later models and never destroyed, since LibTorch's allocators and its cuBLAS
// workspaces remember them. LibTorch's own pool would lend one stream to two models, and then
// unloading one frees a workspace that the other's graphs use.
std::mutex idle_streams_mutex;
std::vector<c10::cuda::CUDAStream> idle_streams;

thread_local bool ran_out_of_memory = false;

c10::cuda::CUDAStream TakeStream(c10::DeviceIndex index) {
  const std::scoped_lock lock(idle_streams_mutex);
  const auto idle = std::ranges::find(idle_streams, index, &c10::cuda::CUDAStream::device_index);
  if (idle != idle_streams.end()) {
    const c10::cuda::CUDAStream stream = *idle;
    idle_streams.erase(idle);
    return stream;
  }
  const c10::cuda::CUDAGuard current(index);
  cudaStream_t stream = nullptr;
  C10_CUDA_CHECK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, /*priority=*/0));
  return c10::cuda::getStreamFromExternal(stream, index);
}

// While it lives, this thread launches on `stream`. It also takes LibTorch's reports of waits for
// the device, which any capture turns on for every thread.
class Launching final : public c10::WarningHandler {
 public:
  explicit Launching(c10::cuda::CUDAStream stream) : current_(stream) { ran_out_of_memory = false; }

  bool waited() const { return waited_; }

  void process(const c10::Warning& warning) override {
    if (!absl::StrContains(warning.msg(), "synchronizing CUDA operation"))
      return outer_->process(warning);
    waited_ = true;
  }

 private:
  c10::cuda::CUDAStreamGuard current_;
  c10::WarningHandler* outer_ = c10::WarningUtils::get_warning_handler();
  c10::WarningUtils::WarningHandlerGuard handling_{this};
  bool waited_ = false;
};

class CudaStream final : public GpuStream {
 public:
  explicit CudaStream(c10::DeviceIndex index) : stream_(TakeStream(index)) {}

  ~CudaStream() override {
    IgnoringErrors([this] {
      DropGraphs();
      EmptyCache();
      const std::scoped_lock lock(idle_streams_mutex);
      idle_streams.push_back(stream_);
    });
  }

  c10::Device device() const override { return stream_.device(); }

  // Not LibTorch's pinned memory. That is kept for good, and freeing it records an event, which on
  // a lost GPU throws inside a destructor.
  std::shared_ptr<void> AllocatePinned(size_t bytes) override {
    const c10::cuda::CUDAGuard current(device());
    void* memory = nullptr;
    C10_CUDA_CHECK(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault));
    return {memory, [](void* pinned) {
              const std::scoped_lock lock(capture_mutex);
              cudaFreeHost(pinned);
            }};
  }

  std::function<void()> Enqueue(absl::FunctionRef<void()> work) override {
    const Launching launching(stream_);
    work();
    cudaEvent_t event = nullptr;
    // By default a wait spins, which would spend a container's share of the processor.
    C10_CUDA_CHECK(
        cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync));
    std::shared_ptr<CUevent_st> done(event, cudaEventDestroy);
    C10_CUDA_CHECK(cudaEventRecord(event, stream_));
    return [done = std::move(done)] { C10_CUDA_CHECK(cudaEventSynchronize(done.get())); };
  }

  void Copy(const at::Tensor& from, const at::Tensor& to) override {
    // A module may keep a tensor on the host, as an RNN does its batch sizes.
    if (from.is_cpu() == to.is_cpu()) {
      to.copy_(from);
    } else if (to.numel() > 0) {
      C10_CUDA_CHECK(cudaMemcpyAsync(to.data_ptr(), from.contiguous().const_data_ptr(), to.nbytes(),
                                     to.is_cpu() ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice,
                                     stream_));
    }
  }

  // A capture that a wait has broken leaves LibTorch's allocator and its random generator stuck, so
  // waits must be found here.
  void Rehearse(absl::FunctionRef<void()> work) override {
    const std::scoped_lock lock(capture_mutex);
    const Launching launching(stream_);
    c10::cuda::WarningState& reports = c10::cuda::warning_state();
    const absl::Cleanup restore = [&, before = reports.get_sync_debug_mode()] {
      reports.set_sync_debug_mode(before);
    };
    reports.set_sync_debug_mode(c10::cuda::SyncDebugMode::L_WARN);
    work();
    TORCH_CHECK(!launching.waited(),
                "it waits for the GPU, to read a value as .item() does or to copy from the host");
    C10_CUDA_CHECK(cudaStreamSynchronize(stream_));
  }

  std::function<void()> Capture(std::function<void()> work) override {
    const std::scoped_lock lock(capture_mutex);
    const Launching launching(stream_);
    // One that fails is kept too, since destroying any graph frees the workspace that all use.
    at::cuda::CUDAGraph& graph = *graphs_.emplace_back(std::make_unique<at::cuda::CUDAGraph>());
    // In this mode, other threads may go on serving other models.
    graph.capture_begin(pool_, cudaStreamCaptureModeThreadLocal);
    // After a failure too, or the stream would stay in capture. Its own error would hide the cause.
    absl::Cleanup abandon = [&] { IgnoringErrors([&] { graph.capture_end(); }); };
    work();
    std::move(abandon).Cancel();
    graph.capture_end();
    return [&graph] { graph.replay(); };
  }

  void DropGraphs() override {
    const std::scoped_lock lock(capture_mutex);
    graphs_.clear();
    pool_ = at::cuda::graph_pool_handle();  // A pool cannot be used again after its last graph.
  }

  BatchFault Diagnose() override {
    (void)cudaGetLastError();  // Clears an error that does not last.
    if (cudaStreamSynchronize(stream_) != cudaSuccess) return BatchFault::kDeviceLost;
    return ran_out_of_memory ? BatchFault::kOutOfMemory : BatchFault::kModel;
  }

  void EmptyCache() override {
    const std::scoped_lock lock(capture_mutex);
    allocator::emptyCache();
  }

  GpuMemory Memory() override {
    const c10::cuda::CUDAGuard current(device());
    size_t free = 0;
    size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    const c10::DeviceIndex index = device().index();
    const int64_t reserved = allocator::getDeviceStats(index).reserved_bytes[0].current;
    // PYTORCH_CUDA_ALLOC_CONF may keep the process to a part of the GPU.
    const auto allowed =
        static_cast<int64_t>(allocator::getMemoryFraction(index) * static_cast<double>(total));
    return {.reserved = reserved, .free = std::min(static_cast<int64_t>(free), allowed - reserved)};
  }

 private:
  c10::cuda::CUDAStream stream_;
  c10::MempoolId_t pool_ = at::cuda::graph_pool_handle();
  std::vector<std::unique_ptr<at::cuda::CUDAGraph>> graphs_;
};

void SetUpCuda() {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  // With TF32's ten bits, a float32 convolution's answer would change with the batch's shape.
  at::globalContext().setAllowTF32CuDNN(false);
  // PyTorch prefers it on an H100, but it refuses a length of 1, and plans anew for each shape.
  at::globalContext().setSDPUseCuDNN(false);
  allocator::attachOutOfMemoryObserver([](auto... /*sizes*/) { ran_out_of_memory = true; });
}

int Attribute(cudaDeviceAttr attribute, int index) {
  int value = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, attribute, index));
  return value;
}

}  // namespace

int GpuCount() { return c10::cuda::device_count(); }

std::string WhyNoGpu() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  (void)cudaGetLastError();
  int driver = 0;
  (void)cudaDriverGetVersion(&driver);
  const std::string cause = absl::StrCat("CUDA finds no GPU (", cudaGetErrorString(error), "); ");
  if (driver == 0) return cause + "install NVIDIA's driver, and give a container --gpus all";
  if (error != cudaErrorInsufficientDriver)
    return cause + "check CUDA_VISIBLE_DEVICES and nvidia-smi";
  constexpr int kPerMajorVersion = 1000;
  return absl::StrCat(cause, "the driver is for CUDA ", driver / kPerMajorVersion,
                      ", so update it to one for CUDA ", CUDART_VERSION / kPerMajorVersion);
}

int GpuCapability(int index) {
  return 10 * Attribute(cudaDevAttrComputeCapabilityMajor, index) +
         Attribute(cudaDevAttrComputeCapabilityMinor, index);
}

std::unique_ptr<GpuStream> OpenGpuStream(int index) {
  static std::once_flag once;
  std::call_once(once, SetUpCuda);
  return std::make_unique<CudaStream>(static_cast<c10::DeviceIndex>(index));
}

}  // namespace lengthwise
