// Runs a module on a GPU without waiting for it, through captured graphs where it can.
#ifndef LENGTHWISE_CORE_RUNTIME_GPU_EXECUTOR_H_
#define LENGTHWISE_CORE_RUNTIME_GPU_EXECUTOR_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"

#include "core/runtime/executor.h"
#include "core/runtime/gpu.h"
#include "core/runtime/staging.h"

namespace lengthwise {

// Copy in, run and copy out all go on one stream. So a batch can be started behind a running one,
// although graphs share their inputs and their memory.
class GpuExecutor final : public Executor {
 public:
  GpuExecutor(Backend backend, const Signature& signature, std::unique_ptr<GpuStream> stream);

  c10::TensorOptions StagingOptions() const override { return stream_->PinnedOptions(); }
  absl::StatusOr<Pending> Start(const Tensors& inputs) override;

  // While set, Start captures a graph for each new shape, and fails if it cannot. Otherwise a shape
  // that has no graph runs by ordinary launches.
  void set_capturing(bool capturing) { capturing_ = capturing; }

  int64_t graphs() const { return std::ssize(graphs_); }
  void DropGraphs();

  // Whether the module can be captured at all, and the device has memory to spare for one more.
  bool CanCapture() const;

 private:
  struct Captured {
    Tensors inputs;
    GpuStream::Graph graph;
  };

  const Captured* FindOrCapture(const Tensors& inputs);
  Tensors Launch(const Tensors& inputs, const Captured* captured);

  template <typename Function>
  auto Guarded(const Function& function) -> decltype(function());

  std::unique_ptr<GpuStream> stream_;  // First, so that it outlives the weights.
  Backend backend_;
  const Signature& signature_;
  Staging graph_inputs_;  // Outside the graphs' pool, which any replay overwrites.
  absl::flat_hash_map<std::vector<int64_t>, Captured> graphs_;
  bool capturing_ = false;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_GPU_EXECUTOR_H_
