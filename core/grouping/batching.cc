#include "core/grouping/batching.h"

#include <algorithm>
#include <utility>

#include "core/grouping/adaptive_grouper.h"
#include "core/grouping/partition.h"

namespace lengthwise {
namespace {

constexpr double kMostElements = 0x1p60;
constexpr double kDefaultLongestRows = 64;
constexpr auto kLongestWait = std::chrono::hours(1);

}  // namespace

std::string_view GrouperName(GrouperKind kind) {
  if (kind == GrouperKind::kAdaptive) return "adaptive";
  return kind == GrouperKind::kFifo ? "fifo" : "thresholds";
}

std::string_view MixingName(Mixing mixing) {
  if (mixing == Mixing::kPadded) return "padded";
  return mixing == Mixing::kAlone ? "alone" : "equal_lengths";
}

absl::Status CheckBatching(const BatchingSpec& spec, const Signature& signature) {
  const SpecEntry entry{.path = "batching", .subject = "batching"};
  for (const auto& [key, rows] : {std::pair("max_rows", spec.max_rows),
                                  {"max_queue", spec.max_queue},
                                  {"max_request_rows", spec.max_request_rows}}) {
    if (rows < 1 || rows > kMostQueuedRows) {
      return entry.Fault(key, "%s must be from 1 to %d, got %d", key, kMostQueuedRows, rows);
    }
  }
  if (spec.min_rows < 1 || spec.min_rows > spec.max_rows) {
    return entry.Fault("min_rows", "min_rows must be from 1 to max_rows, which is %d, got %d",
                       spec.max_rows, spec.min_rows);
  }
  if (spec.min_rows > 1 && signature.spec.layout != Layout::kPadded) {
    return entry.Fault("min_rows", "min_rows goes with layout: padded");
  }
  if (spec.max_elements && *spec.max_elements < 1) {
    return entry.Fault("max_elements", "max_elements must be at least 1, got %d",
                       *spec.max_elements);
  }
  if (spec.max_wait < Duration::zero() || spec.max_wait > kLongestWait) {
    return entry.Fault("max_wait", "max_wait must be from 0 to an hour");
  }
  if (spec.spare_rows &&
      (signature.spec.layout != Layout::kPacked || signature.input_length_count != 1)) {
    return entry.Fault("spare_rows", "spare_rows goes with layout: packed and one input length");
  }
  if (spec.grouper != GrouperKind::kThresholds) {
    if (spec.thresholds.empty()) return absl::OkStatus();
    return entry.Fault("thresholds", "grouper: %s takes no thresholds; write grouper: thresholds",
                       GrouperName(spec.grouper));
  }
  const std::span<const std::string> names = signature.input_length_names();
  const LengthTable no_rows({names.begin(), names.end()});
  return entry.Blame("thresholds", ThresholdGrouper(spec.thresholds).Group(no_rows).status());
}

Pricing MakePricing(const BatchingSpec& spec, const Signature& signature, ShapeGrid grid,
                    std::shared_ptr<const CostModel> costs) {
  Pricing pricing{.grid = std::move(grid),
                  .packed = signature.spec.layout != Layout::kPadded,
                  .max_rows = spec.max_rows,
                  .costs = std::move(costs)};
  Lengths longest;
  for (const Length& length : signature.input_lengths()) longest.push_back(*length.spec.max);
  const double row = pricing.Elements(Work::OfRow(pricing.grid.RoundLengths(longest)));
  // With no lengths every row counts as one element, and max_rows is limit enough.
  const double budget =
      longest.empty() ? static_cast<double>(spec.max_rows) : kDefaultLongestRows * row;
  pricing.max_elements = spec.max_elements.value_or(std::min(budget, kMostElements));
  return pricing;
}

std::unique_ptr<Grouper> MakeGrouper(const BatchingSpec& spec, Mixing mixing,
                                     const Pricing& pricing) {
  if (mixing == Mixing::kEqualLengths) return std::make_unique<EqualLengthGrouper>();
  if (mixing == Mixing::kAlone || spec.grouper == GrouperKind::kFifo) {
    return std::make_unique<SingleGrouper>();
  }
  if (spec.grouper == GrouperKind::kThresholds) {
    return std::make_unique<ThresholdGrouper>(spec.thresholds);
  }
  return std::make_unique<AdaptiveGrouper>(pricing);
}

}  // namespace lengthwise
