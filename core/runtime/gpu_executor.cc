#include "core/runtime/gpu_executor.h"

#include <c10/core/InferenceMode.h>

#include <utility>

#include "core/base/catching.h"
#include "core/engine/batch_runner.h"

namespace lengthwise {
namespace {

// Left for shapes that have no graph, and for other models.
constexpr double kLeastFreeMemoryShare = 0.25;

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
                         std::unique_ptr<GpuStream> stream)
    : stream_(std::move(stream)),
      backend_(std::move(backend)),
      signature_(signature),
      graph_inputs_(stream_->device()) {}

void GpuExecutor::DropGraphs() {
  graphs_.clear();
  stream_->DropGraphs();
}

bool GpuExecutor::CanCapture() const {
  return backend_.capturable && stream_->FreeMemoryShare() > kLeastFreeMemoryShare;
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

absl::StatusOr<Executor::Pending> GpuExecutor::Start(const Tensors& inputs) {
  return Guarded([&]() -> absl::StatusOr<Pending> {
    const c10::InferenceMode inference;
    const Captured* const captured = FindOrCapture(inputs);
    Tensors outputs;
    std::function<void()> wait = stream_->Enqueue([&] {
      for (const at::Tensor& output : Launch(inputs, captured)) {
        outputs.push_back(at::empty(output.sizes(), StagingOptions().dtype(output.dtype())));
        stream_->Copy(output, outputs.back());
      }
    });
    return Pending([this, wait = std::move(wait), outputs = std::move(outputs)] {
      return Guarded([&]() -> absl::StatusOr<Tensors> {
        wait();
        return outputs;
      });
    });
  });
}

const GpuExecutor::Captured* GpuExecutor::FindOrCapture(const Tensors& inputs) {
  std::vector<int64_t> shape = ShapeOf(inputs);
  if (const auto found = graphs_.find(shape); found != graphs_.end()) return &found->second;
  if (!capturing_) return nullptr;
  Tensors resident;
  stream_->Enqueue([&] {
    for (const at::Tensor& input : inputs) {
      resident.push_back(graph_inputs_.Get(resident.size(), input.scalar_type(), input.sizes()));
      stream_->Copy(input, resident.back());
    }
  });
  GpuStream::Graph graph =
      stream_->Capture([this, resident] { return backend_.forward(resident); });
  return &(graphs_[std::move(shape)] = {.inputs = std::move(resident), .graph = std::move(graph)});
}

Tensors GpuExecutor::Launch(const Tensors& inputs, const Captured* captured) {
  if (captured != nullptr) {
    for (size_t i = 0; i < inputs.size(); ++i) stream_->Copy(inputs[i], captured->inputs[i]);
    captured->graph.replay();
    return captured->graph.outputs;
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
