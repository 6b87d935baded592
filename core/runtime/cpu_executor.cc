#include <c10/core/InferenceMode.h>

#include <utility>

#include "core/base/catching.h"
#include "core/runtime/executor.h"
#include "core/runtime/threads.h"

namespace lengthwise {
namespace {

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(Backend backend, std::optional<int> threads)
      : backend_(std::move(backend)), threads_(threads) {}

  void UseThreads(int threads) override { threads_ = threads; }

  absl::StatusOr<Pending> Start(const Tensors& inputs, Staging& /*outputs*/) override {
    return Catching([&]() -> absl::StatusOr<Pending> {
      if (threads_) {
        UseTorchThreads(*threads_);
        LimitSpinning();
      }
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
