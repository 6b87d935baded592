#include <ATen/Parallel.h>
#include <c10/core/InferenceMode.h>

#include <utility>

#include "core/runtime/executor.h"
#include "core/runtime/torch_errors.h"

namespace lengthwise {
namespace {

// OpenMP and MKL keep their thread counts for each calling thread.
void UseThreads(int threads) {
  thread_local int applied = 0;
  if (std::exchange(applied, threads) == threads) return;
  at::get_num_threads();  // Its first call in a thread would undo the setting.
  at::set_num_threads(threads);
}

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(Backend backend, std::optional<int> threads)
      : backend_(std::move(backend)), threads_(threads) {}

  c10::TensorOptions StagingOptions() const override { return c10::kCPU; }

  absl::StatusOr<Pending> Start(const Tensors& inputs) override {
    return CatchTorch([&]() -> absl::StatusOr<Pending> {
      if (threads_) UseThreads(*threads_);
      const c10::InferenceMode inference;
      Tensors outputs = backend_.forward(inputs);
      for (at::Tensor& output : outputs) {
        if (output.defined() && !output.is_cpu()) output = output.cpu();
      }
      return Pending([outputs = std::move(outputs)]() mutable { return std::move(outputs); });
    });
  }

 private:
  Backend backend_;
  std::optional<int> threads_;
};

}  // namespace

std::unique_ptr<Executor> MakeCpuExecutor(Backend backend, std::optional<int> threads) {
  return std::make_unique<CpuExecutor>(std::move(backend), threads);
}

}  // namespace lengthwise
