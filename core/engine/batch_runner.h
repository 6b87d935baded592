// A model, as the engine knows it.
#ifndef LENGTHWISE_CORE_ENGINE_BATCH_RUNNER_H_
#define LENGTHWISE_CORE_ENGINE_BATCH_RUNNER_H_

#include <span>

#include "absl/status/statusor.h"

#include "core/rows/row.h"

namespace lengthwise {

// Runs one batch at a time, from buffers of its own: Start, then Finish if Start succeeded.
//
// Errors: ResourceExhausted if memory ran out; DataLoss if the device can run nothing more; any
// other code if the model failed on these rows.
class BatchRunner {
 public:
  virtual ~BatchRunner() = default;

  // On a lane with cores: how many the next batch has.
  virtual void UseCores(int /*cores*/) {}

  // Stages `rows`, whose keys are equal, and hands them to the device. They outlive Finish.
  virtual absl::Status Start(std::span<const Row* const> rows) = 0;

  // Waits for the device. The outputs are in the order of the rows, and valid until the next Start.
  virtual absl::StatusOr<RowOutputs> Finish() = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_BATCH_RUNNER_H_
