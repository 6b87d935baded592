// Modules that are graphs.
#include <algorithm>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/base/status.h"
#include "core/kernels/kernels.h"
#include "core/runtime/backend.h"
#include "core/runtime/gpu.h"
#include "core/runtime/graph/graph.h"

namespace lengthwise {

absl::StatusOr<Backend> LoadGraph(const Package& package, const Signature& signature,
                                  const BackendOptions& options) {
  const graph::GraphFile& file = *package.graph;
  if (file.inputs.size() != signature.inputs.size() ||
      file.outputs.size() != signature.outputs.size()) {
    return Invalid(
        "takes %d tensors and returns %d, but the annotation lists %d inputs and %d outputs",
        file.inputs.size(), file.outputs.size(), signature.inputs.size(), signature.outputs.size());
  }
  const c10::Device device = options.device;
  graph::GraphOptions chosen = {.device = device};
  if (device.is_cuda()) chosen.gpu_capability = GpuCapability(std::max<int>(device.index(), 0));
  for (const Length& length : signature.input_lengths())
    chosen.longest = std::max(chosen.longest, length.spec.max.value_or(0));
  std::string instruction_set = device.is_cpu() ? kernels::Fastest().isa : "";
  ABSL_ASSIGN_OR_RETURN(graph::WeightSource weights,
                        graph::OpenWeights(graph::WeightsBeside(package.file), file));
  const auto loaded = std::make_shared<const graph::Graph>(file, std::move(weights), chosen);
  return Backend{.forward = std::bind_front(&graph::Graph::Run, loaded),
                 .tensors = [] { return Tensors(); },
                 .release_memory = std::bind_front(&graph::Graph::ReleaseMemory, loaded),
                 .device = device,
                 .capturable = true,
                 .precision = IsFloating(file.precision) ? file.precision : DType::kFloat32,
                 .instruction_set = std::move(instruction_set)};
}

}  // namespace lengthwise
