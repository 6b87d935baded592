#include "core/model/loading/capture.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <map>
#include <span>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"

#include "core/probing/calibration.h"
#include "core/runtime/staged_runner.h"

namespace lengthwise {
namespace {

constexpr size_t kMostGraphs = 1024;

// Whatever is this much smaller than the largest shape finds room in its blocks.
constexpr double kLargestOverSmall = 8;

// What a shape needs if it runs out of memory. Two can be added.
constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max() / 2;

struct GridShape {
  Rows rows;
  double elements = 0;
};

// Ascending.
using GridShapes = std::span<const GridShape>;

GridShapes UpTo(double elements, GridShapes shapes) {
  return {shapes.begin(), std::ranges::upper_bound(shapes, elements, {}, &GridShape::elements)};
}

// A block of the graphs' pool is split for a smaller tensor, but never grows for a larger one. So
// the largest shape goes first, and those near it go downwards. The small ones come between, from
// the smallest up, because they gain most from a graph and time may run out.
//   1 2 4 8 16 32 64  ->  64  1 2 4 8  32 16
std::vector<const GridShape*> CaptureOrder(GridShapes shapes) {
  std::vector<const GridShape*> order;
  for (const GridShape& shape : shapes) order.push_back(&shape);
  if (order.empty()) return order;
  const auto large =
      order.begin() + std::ssize(UpTo(shapes.back().elements / kLargestOverSmall, shapes));
  std::reverse(large, order.end());
  std::rotate(order.begin(), large, large + 1);
  return order;
}

class GridCapture {
 public:
  GridCapture(const Signature& signature, const Pricing& pricing,
              const std::shared_ptr<GpuExecutor>& executor, SharedDevice& device, Duration budget)
      : signature_(signature),
        pricing_(pricing),
        executor_(*executor),
        runner_(signature, pricing.grid, executor),
        tenant_(device),
        stop_at_(std::chrono::steady_clock::now() + budget) {}

  absl::StatusOr<GraphFacts> Run(Samples& samples) && {
    std::vector<std::vector<Lengths>> batches = GridBatches(signature_, pricing_, kMostGraphs + 1);
    const bool too_many = batches.size() > kMostGraphs;
    if (too_many) batches.pop_back();
    const std::vector<GridShape> all = MakeShapes(batches, samples);
    const GpuMemory before = IdleMemory();
    ABSL_ASSIGN_OR_RETURN(GridShapes shapes, ThoseThatFit(all, samples, before.free));
    absl::Status captured = Capture(shapes);
    // Another process may have taken memory meanwhile.
    for (; absl::IsResourceExhausted(captured); captured = Capture(shapes))
      shapes = UpTo(shapes.back().elements / 2, shapes);
    ABSL_RETURN_IF_ERROR(captured);

    GraphFacts facts{.count = executor_.graphs(),
                     .bytes = std::max<int64_t>(IdleMemory().reserved - before.reserved, 0)};
    const auto lacking = [&](std::string_view reason, const std::string& why) {
      facts.shortfall = {
          .reason = reason,
          .explanation = absl::StrFormat("%s has graphs for only %d shapes, since %s",
                                         executor_.stream().device().str(), facts.count, why)};
    };
    if (ran_out_of_time_) {
      lacking("time", "capture_budget ran out; raise it");
    } else if (shapes.size() < all.size()) {
      lacking("memory", absl::StrFormat("it had only %d MiB free; lower max_elements, or give the "
                                        "GPU fewer models",
                                        before.free >> 20));
    } else if (too_many) {
      lacking("shapes", "its grid has too many; lower max_rows, or give a length a pad_to");
    }
    return facts;
  }

 private:
  std::vector<GridShape> MakeShapes(const std::vector<std::vector<Lengths>>& batches,
                                    Samples& samples) const {
    std::map<Lengths, const Row*> row_of;
    std::vector<GridShape> shapes;
    for (const std::vector<Lengths>& batch : batches) {
      Rows rows;
      Tally tally;
      for (const Lengths& lengths : batch) {
        const Row*& row = row_of[lengths];
        // A step of the grid may be shorter than the model's formulas allow.
        if (row == nullptr) row = samples.Make(lengths, /*seed=*/0).value_or(nullptr);
        if (row != nullptr) rows.push_back(row);
        tally.Add(lengths);
      }
      if (rows.size() < batch.size()) continue;
      shapes.push_back(
          {.rows = std::move(rows), .elements = pricing_.Elements(pricing_.WorkOf(tally))});
    }
    return shapes;
  }

  GpuMemory IdleMemory() {
    executor_.stream().EmptyCache();
    return executor_.stream().Memory();
  }

  // How much memory `rows` take by ordinary launches.
  absl::StatusOr<int64_t> Need(const Rows& rows) {
    const SharedDevice::Turn turn = tenant_.AwaitTurn();
    const int64_t before = IdleMemory().reserved;
    const absl::Status ran = TimeBatch(signature_, runner_, rows).status();
    if (absl::IsResourceExhausted(ran)) return kUnbounded;
    ABSL_RETURN_IF_ERROR(ran);
    return executor_.stream().Memory().reserved - before;
  }

  absl::StatusOr<GridShapes> ThoseThatFit(GridShapes shapes, Samples& samples, int64_t free) {
    ABSL_ASSIGN_OR_RETURN(const Row* longest, samples.Make(samples.Between(1), /*seed=*/0));
    ABSL_ASSIGN_OR_RETURN(const int64_t lone, Need({longest}));
    // A binary search that tries the largest first, since that usually fits.
    size_t fitting = 0;
    for (size_t most = shapes.size(), tried = most; fitting < most;
         tried = (fitting + most + 1) / 2) {
      ABSL_ASSIGN_OR_RETURN(const int64_t need, Need(shapes[tried - 1].rows));
      if (need + std::max(need, lone) <= free) {
        fitting = tried;
      } else {
        most = tried - 1;
      }
    }
    return shapes.first(fitting);
  }

  // A failure leaves no graphs.
  absl::Status Capture(GridShapes shapes) {
    executor_.set_capturing(true);
    const absl::Cleanup stop_capturing = [&] { executor_.set_capturing(false); };
    for (const GridShape* shape : CaptureOrder(shapes)) {
      ran_out_of_time_ = std::chrono::steady_clock::now() >= stop_at_;
      if (ran_out_of_time_) break;
      absl::Status captured = TimeBatch(signature_, runner_, shape->rows, tenant_).status();
      if (captured.ok()) continue;
      executor_.DropGraphs();
      return captured;
    }
    return absl::OkStatus();
  }

  const Signature& signature_;
  const Pricing& pricing_;
  GpuExecutor& executor_;
  StagedRunner runner_;
  SharedDevice::Tenant tenant_;
  const TimePoint stop_at_;
  bool ran_out_of_time_ = false;
};

}  // namespace

absl::StatusOr<GraphFacts> CaptureGrid(const Signature& signature, const Pricing& pricing,
                                       Samples& samples,
                                       const std::shared_ptr<GpuExecutor>& executor,
                                       SharedDevice& device, Duration budget) {
  return GridCapture(signature, pricing, executor, device, budget).Run(samples);
}

}  // namespace lengthwise
