// The graph runtime: runs graph.json's calls in order, on any device. It does no optimizing, which
// the exporter has done.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_GRAPH_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_GRAPH_H_

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

#include "core/base/mutex.h"
#include "core/runtime/graph/format/graph_file.h"
#include "core/runtime/graph/program.h"

namespace lengthwise::graph {

struct GraphOptions {
  c10::Device device = c10::kCPU;
  int gpu_capability = 0;  // 90 for an H100.
  // Without them, the CPU runs what a GPU would: each fused operator's plain definition.
  bool uses_kernels = true;
  // The longest row that the model is to take, if that may be more than at its export.
  int64_t longest = 0;
  // Overrules the graph's `allow_int16` and the processor, so that an export can try both ways.
  std::optional<bool> uses_int16;
};

// Reads from `file` the weights that `graph` has checksums for.
absl::StatusOr<WeightSource> OpenWeights(const std::filesystem::path& file, const GraphFile& graph);

// Thread-safe. Runs share the weights, and each has a workspace to itself.
class Graph {
 public:
  // Throws, with the call or the weight at fault. It keeps neither `file` nor `source`.
  Graph(const GraphFile& file, const WeightSource& source, const GraphOptions& options);

  // The outputs are contiguous. On a GPU nothing here waits for the device, unless the graph reads
  // a value. Throws.
  std::vector<at::Tensor> Run(const std::vector<at::Tensor>& inputs) const;

  // Gives up what it keeps between runs.
  void ReleaseMemory() const;

 private:
  std::unique_ptr<Workspace> TakeWorkspace() const;

  const std::vector<InputForm> inputs_;
  const std::vector<DType> outputs_;
  const bool widens_;
  const Program program_;
  mutable Mutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_GRAPH_H_
