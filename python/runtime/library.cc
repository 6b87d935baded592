// The graph runtime as torch.classes.lengthwise_runtime, so that an export is checked on the very
// code that will serve it. It needs no Python headers, and builds against any supported LibTorch.
#include <torch/custom_class.h>
#include <torch/library.h>

#include <memory>
#include <string>
#include <utility>

#include "core/runtime/graph/graph.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

template <typename Value>
Value OrThrow(absl::StatusOr<Value> value) {
  TORCH_CHECK(value.ok(), value.status().message());
  return *std::move(value);
}

struct LoadedGraph : torch::CustomClassHolder {
  LoadedGraph(const GraphFile& file, WeightSource weights, const GraphOptions& options)
      : graph(file, std::move(weights), options) {}

  Graph graph;
};

using Handle = c10::intrusive_ptr<LoadedGraph>;

Handle Open(const std::string& path, c10::Device device, int64_t capability, bool uses_kernels,
            std::optional<bool> uses_int16) {
  const GraphFile file = OrThrow(GraphFile::Read(path));
  return c10::make_intrusive<LoadedGraph>(
      file, OrThrow(OpenWeights(WeightsBeside(path), file)),
      GraphOptions{.device = device,
                   .gpu_capability = static_cast<int>(capability),
                   .uses_kernels = uses_kernels,
                   .uses_int16 = uses_int16});
}

// For a graph that has not been written, on the CPU.
Handle Make(const std::string& text, const c10::Dict<std::string, at::Tensor>& weights) {
  return c10::make_intrusive<LoadedGraph>(
      OrThrow(GraphFile::Parse(text)), [&](const std::string& name) { return weights.at(name); },
      GraphOptions());
}

TORCH_LIBRARY(lengthwise_runtime, library) {
  library.class_<LoadedGraph>("Graph").def(
      "run", [](const Handle& self, const std::vector<at::Tensor>& inputs) {
        return self->graph.Run(inputs);
      });
  library.def("open", Open);
  library.def("make", Make);
  library.def("allows", [](const std::string& op) { return IsAllowedAten(op); });
}

}  // namespace
}  // namespace lengthwise::graph
