#include "core/runtime/capture.h"

#include <chrono>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"

#include "core/probing/calibration.h"
#include "core/runtime/staged_runner.h"

namespace lengthwise {
namespace {

constexpr size_t kMostGraphs = 1024;

}  // namespace

absl::Status CaptureGrid(const Signature& signature, const Pricing& pricing, Samples& samples,
                         const std::shared_ptr<GpuExecutor>& executor, SharedDevice& device,
                         Duration budget) {
  const TimePoint stop_at = std::chrono::steady_clock::now() + budget;
  StagedRunner runner(signature, pricing.grid, executor);
  SharedDevice::Tenant tenant(device);
  std::map<Lengths, const Row*> row_of;
  executor->set_capturing(true);
  const absl::Cleanup stop_capturing = [&] { executor->set_capturing(false); };
  for (const std::vector<Lengths>& batch : GridBatches(signature, pricing, kMostGraphs)) {
    if (std::chrono::steady_clock::now() >= stop_at || !executor->CanCapture()) break;
    Rows rows;
    for (const Lengths& lengths : batch) {
      const Row*& row = row_of[lengths];
      // A step of the grid may be shorter than the model's formulas allow.
      if (row == nullptr) row = samples.Make(lengths, /*seed=*/0).value_or(nullptr);
      if (row != nullptr) rows.push_back(row);
    }
    if (rows.size() < batch.size()) continue;
    absl::Status captured = TimeBatch(signature, runner, rows, tenant).status();
    if (absl::IsResourceExhausted(captured)) break;
    if (!captured.ok()) {
      executor->DropGraphs();
      return captured;
    }
  }
  return absl::OkStatus();
}

}  // namespace lengthwise
