#include "core/probing/calibration.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "absl/status/status_macros.h"

namespace lengthwise {
namespace {

constexpr double kBudgetSeconds = 2;

// TorchScript profiles its first run and compiles in its second.
constexpr int kMostRuns = 4;
constexpr double kSecondsWorthRepeating = 0.1;

struct Trial {
  Rows rows;
  Work work;
};

absl::StatusOr<std::vector<Trial>> PlanTrials(const Pricing& pricing, Samples& samples) {
  std::vector<Trial> trials;
  for (const double share : {0.3, 0.65, 1.0}) {
    ABSL_ASSIGN_OR_RETURN(const Row* row, samples.Make(samples.Between(share), /*seed=*/0));
    Tally tally;
    for (int64_t count = 1;; count *= 4) {
      while (tally.rows < count) tally.Add(row->lengths);
      if (!pricing.Fits(pricing.WorkOf(tally))) break;
      trials.push_back({.rows = Rows(count, row), .work = pricing.WorkOf(tally)});
    }
  }
  std::ranges::stable_sort(trials, {}, [](const Trial& trial) { return trial.work.cells; });
  return trials;
}

// Rows that pack to exactly `total` cells, or to as few less as `max` allows, in at most `slots`
// rows and more than `fewer`. Empty if there are none.
std::vector<Lengths> PackedBatch(const LengthSpec& spec, int64_t total, int64_t fewer,
                                 int64_t slots) {
  const int64_t rows = std::clamp((total + *spec.max - 1) / *spec.max, fewer + 1, slots);
  if (rows * std::max(spec.min, spec.multiple_of) > total) return {};
  std::vector<Lengths> batch;
  batch.reserve(rows);
  const int64_t steps = total / spec.multiple_of;
  for (int64_t row = 0; row < rows; ++row)
    batch.push_back({std::min((steps + row) / rows * spec.multiple_of, *spec.max)});
  return batch;
}

// Every combination of the grid's lengths, as legal rows, keeping the `most` smallest.
std::vector<Lengths> GridRows(const Signature& signature, const ShapeGrid& grid, size_t most) {
  std::vector<Lengths> rows = {{}};
  for (size_t label = 0; label < grid.lengths.size(); ++label) {
    std::vector<Lengths> longer;
    for (const Lengths& row : rows) {
      for (const int64_t step : grid.lengths[label].steps) {
        longer.emplace_back(row).push_back(std::min(step, *signature.lengths[label].spec.max));
      }
    }
    std::ranges::stable_sort(longer, {}, [](const Lengths& row) { return Work::OfRow(row).cells; });
    longer.resize(std::min(longer.size(), most));
    rows = std::move(longer);
  }
  return rows;
}

}  // namespace

absl::Status Calibrate(const Signature& signature, const Pricing& pricing, Samples& samples,
                       BatchRunner& runner, SharedDevice& device, LearnedCostModel& costs) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Trial> trials, PlanTrials(pricing, samples));
  SharedDevice::Tenant tenant(device);
  double spent = 0;
  bool batched = false;
  for (const Trial& trial : trials) {
    // Without one batch of several rows, nothing would be known of what batching gains.
    const bool needed = spent == 0 || (!batched && trial.rows.size() > 1);
    if (!needed && spent + costs.Seconds(trial.work) > kBudgetSeconds) continue;
    double best = std::numeric_limits<double>::infinity();
    for (int run = 0; run < kMostRuns && (run < 1 || best < kSecondsWorthRepeating); ++run) {
      const absl::StatusOr<double> seconds = TimeBatch(signature, runner, trial.rows, tenant);
      // The engine splits such a batch, and lowers its budget.
      if (absl::IsResourceExhausted(seconds.status()) && trial.rows.size() > 1)
        return absl::OkStatus();
      ABSL_RETURN_IF_ERROR(seconds.status());
      best = std::min(best, *seconds);
      spent += *seconds;
    }
    costs.Calibrate(trial.work, best);
    batched |= trial.rows.size() > 1;
  }
  return absl::OkStatus();
}

std::vector<std::vector<Lengths>> GridBatches(const Signature& signature, const Pricing& pricing,
                                              size_t most) {
  std::multimap<double, std::vector<Lengths>> by_elements;
  const auto add = [&](std::vector<Lengths> batch) {
    Tally tally;
    for (const Lengths& row : batch) tally.Add(row);
    if (batch.empty() || !pricing.Fits(pricing.WorkOf(tally))) return;
    by_elements.emplace(pricing.Elements(pricing.WorkOf(tally)), std::move(batch));
    if (by_elements.size() > most) by_elements.erase(std::prev(by_elements.end()));
  };
  const ShapeGrid& grid = pricing.grid;
  const std::vector<Lengths> rows =
      pricing.packed ? std::vector<Lengths>() : GridRows(signature, grid, most);
  int64_t fewer = 0;
  for (const int64_t slots : grid.row_steps) {
    for (const Lengths& row : rows) add(std::vector<Lengths>(slots, row));
    for (const int64_t total : grid.total_steps) {
      const LengthSpec& spec = signature.lengths.front().spec;
      if (grid.RoundTotal(slots * *spec.max) >= total) add(PackedBatch(spec, total, fewer, slots));
    }
    fewer = slots;
  }
  std::vector<std::vector<Lengths>> batches;
  batches.reserve(by_elements.size());
  for (auto& [elements, batch] : by_elements) batches.push_back(std::move(batch));
  return batches;
}

}  // namespace lengthwise
