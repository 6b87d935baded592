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
    : backend_(std::move(backend)),
      signature_(signature),
      stream_(std::move(stream)),
      graph_inputs_(stream_->device()) {}

bool GpuExecutor::CanCapture() const {
  return backend_.capturable && stream_->FreeMemoryShare() > kLeastFreeMemoryShare;
}

template <typename Function>
auto GpuExecutor::Guarded(const Function& function) -> decltype(function()) {
  auto result = Catching(function);
  if (result.ok() || !stream_->IsLost()) return result;
  return DeviceLostError(
      absl::StrCat(stream_->device().str(), " is lost: ", result.status().message()));
}

absl::StatusOr<Executor::Pending> GpuExecutor::Start(const Tensors& inputs) {
  return Guarded([&]() -> absl::StatusOr<Pending> {
    const c10::InferenceMode inference;
    const Captured* const captured = FindOrCapture(inputs);
    Tensors outputs;
    std::function<void()> wait = stream_->Enqueue([&] {
      for (const at::Tensor& output : Launch(inputs, captured)) {
        const at::Tensor host = at::empty(output.sizes(), StagingOptions().dtype(output.dtype()));
        outputs.push_back(host.copy_(output, /*non_blocking=*/true));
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
      resident.push_back(
          graph_inputs_.Get(resident.size(), input.scalar_type(), input.sizes()).copy_(input));
    }
  });
  GpuStream::Graph graph =
      stream_->Capture([this, resident] { return backend_.forward(resident); });
  return &(graphs_[std::move(shape)] = {.inputs = std::move(resident), .graph = std::move(graph)});
}

Tensors GpuExecutor::Launch(const Tensors& inputs, const Captured* captured) {
  if (captured != nullptr) {
    for (size_t i = 0; i < inputs.size(); ++i)
      captured->inputs[i].copy_(inputs[i], /*non_blocking=*/true);
    captured->graph.replay();
    return captured->graph.outputs;
  }
  Tensors resident = inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (signature_.inputs[i].stays_on_host()) continue;
    resident[i] = inputs[i].to(stream_->device(), inputs[i].scalar_type(), /*non_blocking=*/true);
  }
  return backend_.forward(resident);
}

}  // namespace lengthwise
