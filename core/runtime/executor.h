// Runs a module on its device, from host tensors to host tensors.
#ifndef LENGTHWISE_CORE_RUNTIME_EXECUTOR_H_
#define LENGTHWISE_CORE_RUNTIME_EXECUTOR_H_

#include <memory>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

#include "core/runtime/backend.h"

namespace lengthwise {

// Errors are those of BatchRunner.
class Executor {
 public:
  // Waits for a started batch, and gives its outputs.
  using Pending = absl::AnyInvocable<absl::StatusOr<Tensors>() &&>;

  virtual ~Executor() = default;

  // Where inputs should be staged.
  virtual c10::TensorOptions StagingOptions() const = 0;

  // On the CPU: how many threads later batches get.
  virtual void UseThreads(int /*threads*/) {}

  // `inputs` must stay unchanged until the result has been called. Calls must not overlap each
  // other, but may overlap the wait for an earlier batch.
  virtual absl::StatusOr<Pending> Start(const Tensors& inputs) = 0;
};

// Does all its work inside Start, with `threads` threads; unset leaves LibTorch's setting alone.
std::unique_ptr<Executor> MakeCpuExecutor(Backend backend, std::optional<int> threads);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_EXECUTOR_H_
