#include "core/model/loading/batch_memory.h"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "core/base/resources.h"

namespace lengthwise {
namespace {

double HeapBytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

// The default memory budget takes up to three eighths. Half of the rest is for what the allocator
// keeps, and for batches of shapes that cost more than the one that was tried.
double SpareBytes() {
  const auto usable = static_cast<double>(UsableMemory());
  const auto used = static_cast<double>(ResidentMemory());
  return std::max(usable * 5 / 8 - used, usable / 8) / 2;
}

// The most that the heap grows by while `row` runs.
double PeakBytes(const Signature& signature, const Row* row, const MemoryTrial& trial) {
  SharedDevice::Tenant tenant(trial.device);
  const SharedDevice::Turn turn = tenant.AwaitTurn();
  trial.release_memory();
  const double before = HeapBytes();
  double peak = before;
  {
    const std::jthread sampler([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::microseconds(200)))
        peak = std::max(peak, HeapBytes());
    });
    TimeBatch(signature, trial.runner, {row}).IgnoreError();
  }
  return std::max(peak, HeapBytes()) - before;
}

}  // namespace

BatchRoom FitToMemory(const BatchRoom& wanted, const Signature& signature, const Pricing& pricing,
                      Samples& samples, const MemoryTrial& trial) {
  const absl::StatusOr<const Row*> row = samples.Make(samples.Between(1), /*seed=*/0);
  if (!row.ok()) return wanted;
  Lengths lengths;
  for (const Length& length : signature.input_lengths()) lengths.push_back(*length.spec.max);
  const double longest = pricing.Elements(Work::OfRow(pricing.grid.RoundLengths(lengths)));
  const double tried = std::max(pricing.Elements(Work::OfRow((*row)->lengths)), 1.0);
  const double spare = SpareBytes();
  const auto measure = [&] { return std::max(PeakBytes(signature, *row, trial) / tried, 1.0); };
  double each = measure();
  // If the row was cut short, a longer one may cost more for each element, as attention does.
  const double growth = std::max(longest / tried, 1.0);
  if (each * growth * static_cast<double>(wanted.max_elements) * wanted.workers <= spare)
    return wanted;
  each = std::min(each, measure());  // Other models' requests may have grown the heap meanwhile.
  const double workers = std::clamp<double>(spare / (each * longest), 1, wanted.workers);
  return {.workers = static_cast<int>(workers),
          .max_elements = static_cast<int64_t>(std::max(
              std::min(spare / workers / (each * growth), static_cast<double>(wanted.max_elements)),
              longest))};
}

}  // namespace lengthwise
