// Captures a graph for each shape of a grid, as far as time and memory allow.
#ifndef LENGTHWISE_CORE_MODEL_LOADING_CAPTURE_H_
#define LENGTHWISE_CORE_MODEL_LOADING_CAPTURE_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"

#include "core/model/graphs.h"
#include "core/probing/samples.h"
#include "core/runtime/gpu_executor.h"

namespace lengthwise {

// Together the graphs take about as much memory as the largest of them does alone. That one is the
// largest that leaves as much again free, and enough for the longest row, since shapes with no
// graph need memory of their own.
//
// If the module cannot be captured, the error says why, and no graphs are left.
absl::StatusOr<GraphFacts> CaptureGrid(const Signature& signature, const Pricing& pricing,
                                       Samples& samples,
                                       const std::shared_ptr<GpuExecutor>& executor,
                                       SharedDevice& device, Duration budget);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_LOADING_CAPTURE_H_
