// Picks the next batch from the rows that wait. Pure: it has no clock, lock or tensor.
#ifndef LENGTHWISE_CORE_GROUPING_SCHEDULER_H_
#define LENGTHWISE_CORE_GROUPING_SCHEDULER_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/time.h"
#include "core/grouping/pricing.h"
#include "lengthwise/grouper.h"

namespace lengthwise {

struct Waiting {
  Lengths lengths;
  std::string_view key;  // Only rows with equal keys share a batch.
  TimePoint arrived;
  TimePoint deadline = kNever;
  double urgency = 1;  // How many times over its wait counts.
};

struct Plan {
  std::vector<int64_t> run_now;     // Indices into the queue, ascending. Empty: hold.
  TimePoint ask_again_at = kNever;  // When holding, unless a row arrives first.
};

// Asks its Grouper for a partition, and runs the group with the highest sum of squared waits per
// predicted second. A wait raises that score without bound, so nothing starves.
//
// Deadlines cap waits, and under overload cheap batches would then always win. Two rules prevent
// that, and both are needed: CanMeet, and the group of a row that has waited half its deadline goes
// first.
class Scheduler {
 public:
  // `grouper` must succeed on any table with these labels. A group that is over the limits of
  // `pricing` offers its oldest rows. One that has room is held until its oldest has waited
  // `max_wait`, which fills batches under light load but can add as much to latency.
  Scheduler(std::vector<std::string> labels, std::shared_ptr<const Grouper> grouper,
            std::shared_ptr<Pricing> pricing, Duration max_wait);

  // `queue` is in order of arrival.
  Plan Decide(std::span<const Waiting> queue, TimePoint now) const;

  // Whether to admit a request with `budget` until its deadline. `seconds_ahead` is the waiting
  // work for each device, with each row at Pricing::BestSecondsPerRow.
  static bool CanMeet(Duration budget, double seconds_ahead) {
    return seconds_ahead <= ToSeconds(budget) / 2;
  }

  const Pricing& pricing() const { return *pricing_; }
  bool holds_batches() const { return max_wait_ > Duration::zero(); }

  // For a CPU on which `workers` batches can run at once: the group of the oldest row runs, cut
  // to RowsThatPay. A scheduler that holds batches goes on filling them, as it was asked to.
  void GrowOnlyWhileItPays(int workers) { cpu_workers_ = workers; }

  // For shutting down.
  void StopHolding() { max_wait_ = Duration::zero(); }

  // For a batch that ran out of memory.
  void LimitElements(int64_t most);

 private:
  struct Offer;

  Partition Group(std::span<const Waiting> queue, TimePoint now) const;
  void AddGroups(std::span<const Waiting> queue, const std::vector<int64_t>& rows,
                 Partition& groups) const;
  Offer MakeOffer(std::span<const Waiting> queue, const std::vector<int64_t>& group,
                  TimePoint now) const;
  bool IsFull(Tally tally) const;

  std::vector<std::string> labels_;
  std::shared_ptr<const Grouper> grouper_;
  std::shared_ptr<Pricing> pricing_;
  Duration max_wait_;
  int cpu_workers_ = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_GROUPING_SCHEDULER_H_
