#include "core/runtime/gpu_executor.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>

#include <utility>

#include "absl/cleanup/cleanup.h"

#include "core/base/catching.h"
#include "core/engine/batch_runner.h"

namespace lengthwise {
namespace {

std::vector<int64_t> ShapeOf(const Tensors& inputs) {
  std::vector<int64_t> shape;
  for (const at::Tensor& input : inputs) {
    shape.push_back(input.dim());
    shape.insert(shape.end(), input.sizes().begin(), input.sizes().end());
  }
  return shape;
}

}  // namespace

GpuExecutor::GpuExecutor(Backend backend, const Signature& signature,
                         std::unique_ptr<GpuStream> stream, std::shared_ptr<PinnedBudget> pinned)
    : stream_(std::move(stream)),
      backend_(std::move(backend)),
      signature_(signature),
      pinned_(std::move(pinned)),
      graph_tensors_(std::bind_front(&GpuExecutor::AllocateForGraphs, this)) {}

Staging GpuExecutor::MakeStaging() {
  return Staging(std::bind_front(&GpuExecutor::AllocateOnHost, this));
}

at::Tensor GpuExecutor::AllocateOnHost(int64_t count, c10::ScalarType type) {
  const int64_t bytes = count * static_cast<int64_t>(c10::elementSize(type));
  if (bytes == 0 || !pinned_->TryTake(bytes)) return at::empty({count}, type);
  absl::Cleanup uncount = [&] { pinned_->GiveBack(bytes); };
  const std::shared_ptr<void> memory = stream_->AllocatePinned(bytes);
  std::move(uncount).Cancel();
  const auto release = [memory, budget = pinned_, bytes](void*) { budget->GiveBack(bytes); };
  return at::from_blob(memory.get(), {count}, release, type);
}

at::Tensor GpuExecutor::AllocateForGraphs(int64_t count, c10::ScalarType type) {
  // Cut from a large block of the cache, it would keep all of that from being given back.
  stream_->EmptyCache();
  return at::empty({count}, c10::TensorOptions(type).device(stream_->device()));
}

void GpuExecutor::DropGraphs() {
  graphs_.clear();
  graph_tensors_.Clear();
  stream_->DropGraphs();
}

template <typename Function>
auto GpuExecutor::Guarded(const Function& function) -> decltype(function()) {
  auto result = Catching(function);
  if (result.ok()) return result;
  const BatchFault fault = stream_->Diagnose();
  if (fault == BatchFault::kModel) return result;
  const bool lost = fault == BatchFault::kDeviceLost;
  const std::string message =
      absl::StrCat(stream_->device().str(),
                   lost ? " is lost: " : " is out of memory: ", result.status().message());
  return lost ? DeviceLostError(message) : absl::ResourceExhaustedError(message);
}

absl::StatusOr<Executor::Pending> GpuExecutor::Start(const Tensors& inputs, Staging& outputs) {
  // After a failure Diagnose waits for the stream, so that no copy outlasts its host tensor.
  return Guarded([&]() -> absl::StatusOr<Pending> {
    const c10::InferenceMode inference;
    const Graph* const graph = FindOrCapture(inputs);
    Tensors copies;
    std::function<void()> wait = stream_->Enqueue([&] {
      for (const at::Tensor& output : Launch(inputs, graph)) {
        copies.push_back(outputs.Get(copies.size(), output.scalar_type(), output.sizes()));
        stream_->Copy(output, copies.back());
      }
    });
    return Pending([this, wait = std::move(wait), copies = std::move(copies)] {
      return Guarded([&]() -> absl::StatusOr<Tensors> {
        wait();
        return copies;
      });
    });
  });
}

const GpuExecutor::Graph* GpuExecutor::FindOrCapture(const Tensors& inputs) {
  std::vector<int64_t> shape = ShapeOf(inputs);
  if (const auto found = graphs_.find(shape); found != graphs_.end()) return &found->second;
  if (!capturing_) return nullptr;
  return &graphs_.emplace(std::move(shape), Capture(inputs)).first->second;
}

GpuExecutor::Graph GpuExecutor::Capture(const Tensors& inputs) {
  Graph graph;
  size_t placed = 0;
  stream_->Enqueue([&] {
    for (const at::Tensor& input : inputs) {
      graph.inputs.push_back(graph_tensors_.Get(placed++, input.scalar_type(), input.sizes()));
      stream_->Copy(input, graph.inputs.back());
    }
  });
  std::vector<std::pair<c10::ScalarType, std::vector<int64_t>>> forms;
  stream_->Rehearse([&] {
    for (const at::Tensor& output : backend_.forward(graph.inputs))
      forms.emplace_back(output.scalar_type(), output.sizes().vec());
  });
  stream_->Enqueue([&] {
    for (const auto& [type, sizes] : forms)
      graph.outputs.push_back(graph_tensors_.Get(placed++, type, sizes));
  });
  graph.replay = stream_->Capture([this, inputs = graph.inputs, shared = graph.outputs] {
    const Tensors outputs = backend_.forward(inputs);
    for (size_t i = 0; i < shared.size(); ++i) stream_->Copy(outputs.at(i), shared[i]);
  });
  return graph;
}

Tensors GpuExecutor::Launch(const Tensors& inputs, const Graph* graph) {
  if (graph != nullptr) {
    for (size_t i = 0; i < inputs.size(); ++i) stream_->Copy(inputs[i], graph->inputs[i]);
    graph->replay();
    return graph->outputs;
  }
  Tensors resident = inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (signature_.inputs[i].stays_on_host()) continue;
    resident[i] = at::empty(inputs[i].sizes(), inputs[i].options().device(stream_->device()));
    stream_->Copy(inputs[i], resident[i]);
  }
  return backend_.forward(resident);
}

}  // namespace lengthwise
