// A GPU's stream on the CPU, as late as CUDA may be: nothing happens until someone waits for it.
#ifndef LENGTHWISE_TESTS_CORE_RUNTIME_SIMULATED_STREAM_H_
#define LENGTHWISE_TESTS_CORE_RUNTIME_SIMULATED_STREAM_H_

#include <c10/core/InferenceMode.h>

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"

#include "core/runtime/gpu.h"

namespace lengthwise {

class SimulatedStream final : public GpuStream {
 public:
  c10::Device device() const override { return c10::kCPU; }

  std::shared_ptr<void> AllocatePinned(size_t bytes) override {
    return std::make_shared<std::byte[]>(bytes);
  }

  BatchFault Diagnose() override {
    CatchUp();
    return fault_;
  }

  std::function<void()> Enqueue(absl::FunctionRef<void()> work) override {
    work();
    return [this, end = begun_ + queue_.size()] { RunUntil(end); };
  }

  void Copy(const at::Tensor& from, const at::Tensor& to) override {
    if (running_) {
      replay_targets_.insert(to.const_data_ptr());
      to.copy_(from);
    } else if (!capturing_) {
      queue_.emplace_back([from, to] { to.copy_(from); });
    }
  }

  void Rehearse(absl::FunctionRef<void()> work) override { work(); }

  std::function<void()> Capture(std::function<void()> work) override {
    capturing_ = true;
    const absl::Cleanup end = [this] { capturing_ = false; };
    work();
    return [this, work] { queue_.push_back(work); };
  }

  void DropGraphs() override { pool_ = {}; }
  void EmptyCache() override { cache_ = {}; }

  GpuMemory Memory() override {
    const int64_t reserved = pool_.total + cache_.total;
    return {.reserved = reserved, .free = capacity_ - reserved};
  }

  // A module calls this for its working memory. As in LibTorch, a block is kept and serves any
  // smaller need, and only outside a capture is the cache given up to make room.
  void Use(int64_t bytes) {
    Blocks& blocks = capturing_ ? pool_ : cache_;
    if (running_ || bytes <= blocks.largest) return;
    if (bytes > Memory().free && !capturing_) EmptyCache();
    TORCH_CHECK(bytes <= Memory().free, "out of memory");
    blocks = {.total = blocks.total + bytes, .largest = bytes};
  }

  // LibTorch's operators cannot be put off, so a module calls this first to keep the order.
  void CatchUp() {
    if (!running_) RunUntil(begun_ + queue_.size());
  }

  const std::set<const void*>& replay_targets() const { return replay_targets_; }

  void set_fault(BatchFault fault) { fault_ = fault; }
  void set_capacity(int64_t bytes) { capacity_ = bytes; }

 private:
  struct Blocks {
    int64_t total = 0;
    int64_t largest = 0;
  };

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
  bool capturing_ = false;
  std::set<const void*> replay_targets_;
  Blocks pool_;
  Blocks cache_;
  int64_t capacity_ = int64_t{1} << 40;
  BatchFault fault_ = BatchFault::kModel;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_TESTS_CORE_RUNTIME_SIMULATED_STREAM_H_
