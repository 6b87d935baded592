// Runs a module on a GPU without waiting for it, through captured graphs where it can.
#ifndef LENGTHWISE_CORE_RUNTIME_GPU_EXECUTOR_H_
#define LENGTHWISE_CORE_RUNTIME_GPU_EXECUTOR_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"

#include "core/engine/pinned_budget.h"
#include "core/runtime/executor.h"
#include "core/runtime/gpu.h"
#include "core/runtime/staging.h"

namespace lengthwise {

// Copy in, run and copy out all go on one stream. So a batch can be started behind a running one,
// although graphs share their inputs, their outputs and their working memory.
class GpuExecutor final : public Executor {
 public:
  GpuExecutor(Backend backend, const Signature& signature, std::unique_ptr<GpuStream> stream,
              std::shared_ptr<PinnedBudget> pinned);

  // Pinned while the budget lasts. After that it is ordinary memory, whose copies make Start wait.
  Staging MakeStaging() override;
  absl::StatusOr<Pending> Start(const Tensors& inputs, Staging& outputs) override;

  // While set, Start captures a graph for each new shape, and fails if it cannot. Otherwise a shape
  // that has no graph runs by ordinary launches.
  void set_capturing(bool capturing) { capturing_ = capturing; }

  // Whether the module is of a kind that can be captured.
  bool capturable() const { return backend_.capturable; }

  int64_t graphs() const { return std::ssize(graphs_); }
  void DropGraphs();

  GpuStream& stream() { return *stream_; }

 private:
  struct Graph {
    Tensors inputs;
    Tensors outputs;
    std::function<void()> replay;
  };

  at::Tensor AllocateOnHost(int64_t count, c10::ScalarType type);
  at::Tensor AllocateForGraphs(int64_t count, c10::ScalarType type);
  const Graph* FindOrCapture(const Tensors& inputs);
  Graph Capture(const Tensors& inputs);
  Tensors Launch(const Tensors& inputs, const Graph* graph);

  template <typename Function>
  auto Guarded(const Function& function) -> decltype(function());

  std::unique_ptr<GpuStream> stream_;  // First, so that it outlives the weights.
  Backend backend_;
  const Signature& signature_;
  std::shared_ptr<PinnedBudget> pinned_;
  // The inputs and then the outputs of every graph. Inputs cannot be in the graphs' pool, which any
  // replay overwrites, and outputs there would each keep their place for good.
  Staging graph_tensors_;
  absl::flat_hash_map<std::vector<int64_t>, Graph> graphs_;
  bool capturing_ = false;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_GPU_EXECUTOR_H_
