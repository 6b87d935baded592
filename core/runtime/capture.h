// Captures a graph for each shape of a grid, within a budget.
#ifndef LENGTHWISE_CORE_RUNTIME_CAPTURE_H_
#define LENGTHWISE_CORE_RUNTIME_CAPTURE_H_

#include <memory>

#include "absl/status/status.h"

#include "core/probing/samples.h"
#include "core/runtime/gpu_executor.h"
#include "core/scheduling/planner.h"

namespace lengthwise {

// Small shapes go first: they gain most, and with long inputs the whole grid would not fit. Stops
// when `budget` is spent or memory runs low. If the module cannot be captured, says why, and leaves
// no graphs.
absl::Status CaptureGrid(const Signature& signature, const Pricing& pricing, Samples& samples,
                         const std::shared_ptr<GpuExecutor>& executor, SharedDevice& device,
                         Duration budget);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_CAPTURE_H_
