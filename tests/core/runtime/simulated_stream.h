// A GPU's stream on the CPU, as late as CUDA may be: nothing happens until someone waits for it.
#ifndef LENGTHWISE_TESTS_CORE_RUNTIME_SIMULATED_STREAM_H_
#define LENGTHWISE_TESTS_CORE_RUNTIME_SIMULATED_STREAM_H_

#include <c10/core/InferenceMode.h>

#include <deque>
#include <functional>
#include <utility>

#include "core/runtime/gpu.h"

namespace lengthwise {

class SimulatedStream final : public GpuStream {
 public:
  c10::Device device() const override { return c10::kCPU; }
  c10::TensorOptions PinnedOptions() const override { return c10::kCPU; }
  BatchFault Diagnose() override { return fault_; }
  double FreeMemoryShare() override { return 1; }
  void DropGraphs() override {}

  std::function<void()> Enqueue(absl::FunctionRef<void()> work) override {
    work();
    return [this, end = begun_ + queue_.size()] { RunUntil(end); };
  }

  void Copy(const at::Tensor& from, const at::Tensor& to) override {
    queue_.emplace_back([from, to] { to.copy_(from); });
  }

  // As with CUDA, a replay reads and writes the very tensors that the capture did.
  Graph Capture(std::function<Tensors()> forward) override {
    const Tensors outputs = forward();
    const auto run = [forward, outputs] {
      const Tensors fresh = forward();
      for (size_t i = 0; i < fresh.size(); ++i) outputs[i].copy_(fresh[i]);
    };
    return {.replay = [this, run] { queue_.emplace_back(run); }, .outputs = outputs};
  }

  // LibTorch's operators cannot be put off, so a module calls this first to keep the order.
  void CatchUp() {
    if (!running_) RunUntil(begun_ + queue_.size());
  }

  void set_fault(BatchFault fault) { fault_ = fault; }

 private:
  void RunUntil(size_t end) {
    const c10::InferenceMode inference;
    running_ = true;
    for (; begun_ < end; ++begun_) {
      const std::function<void()> next = std::move(queue_.front());
      queue_.pop_front();
      next();
    }
    running_ = false;
  }

  std::deque<std::function<void()>> queue_;
  size_t begun_ = 0;
  bool running_ = false;
  BatchFault fault_ = BatchFault::kModel;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_TESTS_CORE_RUNTIME_SIMULATED_STREAM_H_
