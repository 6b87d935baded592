// Runs a module on its device, from host tensors to host tensors.
#ifndef LENGTHWISE_CORE_RUNTIME_EXECUTOR_H_
#define LENGTHWISE_CORE_RUNTIME_EXECUTOR_H_

#include <memory>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

#include "core/runtime/backend.h"
#include "core/runtime/staging.h"

namespace lengthwise {

// Errors are those of BatchRunner.
class Executor {
 public:
  // Waits for a started batch, and gives its outputs.
  using Pending = absl::AnyInvocable<absl::StatusOr<Tensors>() &&>;

  virtual ~Executor() = default;

  // Host memory that suits the device. It must not outlive the executor.
  virtual Staging MakeStaging() { return {}; }

  // On the CPU: how many threads later batches get.
  virtual void UseThreads(int /*threads*/) {}

  // The outputs may be put in `outputs`. Both arguments must be kept and left alone until the
  // result has been called. Calls must not overlap each other, but may overlap the wait for an
  // earlier batch.
  virtual absl::StatusOr<Pending> Start(const Tensors& inputs, Staging& outputs) = 0;
};

// Does all its work inside Start, with `threads` threads; unset leaves LibTorch's setting alone.
std::unique_ptr<Executor> MakeCpuExecutor(Backend backend, std::optional<int> threads);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_EXECUTOR_H_
