// A model, as the engine knows it.
#ifndef LENGTHWISE_CORE_ENGINE_BATCH_RUNNER_H_
#define LENGTHWISE_CORE_ENGINE_BATCH_RUNNER_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"

#include "core/rows/row.h"

namespace lengthwise {

// Runs one batch at a time, from buffers of its own: Start, then Finish if Start succeeded.
// FaultOf classifies their errors.
class BatchRunner {
 public:
  virtual ~BatchRunner() = default;

  // On a device whose cores are divided: how many the next batch has.
  virtual void UseCores(int /*cores*/) {}

  // Stages `rows`, whose keys are equal, and hands them to the device. They outlive Finish.
  virtual absl::Status Start(std::span<const Row* const> rows) = 0;

  // Waits for the device. The outputs are in the order of the rows, and valid until the next Start.
  virtual absl::StatusOr<RowOutputs> Finish() = 0;
};

enum class BatchFault : uint8_t {
  kNone,
  kModel,        // It fails on these rows.
  kOutOfMemory,  // Fewer rows might fit.
  kDeviceLost,   // Nothing more can run.
};

inline constexpr std::string_view kDeviceLostPayload = "lengthwise/device_lost";

inline absl::Status DeviceLostError(std::string_view message) {
  absl::Status status = absl::UnavailableError(message);
  status.SetPayload(kDeviceLostPayload, absl::Cord());
  return status;
}

inline BatchFault FaultOf(const absl::Status& status) {
  if (status.ok()) return BatchFault::kNone;
  if (status.GetPayload(kDeviceLostPayload)) return BatchFault::kDeviceLost;
  return absl::IsResourceExhausted(status) ? BatchFault::kOutOfMemory : BatchFault::kModel;
}

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_BATCH_RUNNER_H_
