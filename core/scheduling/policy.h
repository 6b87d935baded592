// Every scheduling decision for one model. It has no lock, clock, thread or tensor: the engine
// carries it out in real time, and the simulator in simulated time.
//
// Its aims, in order: answer as many requests in time as possible; refuse early only what would
// miss its deadline anyway; let no caller wait out another, and no length or priority starve;
// forget a slow spell once it ends.
#ifndef LENGTHWISE_CORE_SCHEDULING_POLICY_H_
#define LENGTHWISE_CORE_SCHEDULING_POLICY_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"

#include "core/scheduling/backlog.h"
#include "core/scheduling/batch_limit.h"
#include "core/scheduling/device_schedule.h"
#include "core/scheduling/situation.h"
#include "core/scheduling/standing_queue.h"

namespace lengthwise {

struct PolicySpec {
  BatchingRules rules;
  Pricing pricing;

  // If set, it takes the place of `pricing.costs`, and live batches correct it.
  std::optional<LearnedCostModel> learned_costs;

  // This and `max_queue` bound the backlog. An empty one takes any request, so that none is refused
  // for ever.
  int64_t max_queue_bytes = int64_t{1} << 30;
};

struct WorkerId {
  size_t device = 0;
  int number = 0;
};

// A request that had been admitted, and whose waiting rows have been dropped.
struct Refusal {
  RequestId request = 0;
  int64_t rows = 0;
  absl::Status why;
};

using Refusals = std::vector<Refusal>;

enum class BatchOutcome : uint8_t { kSucceeded, kOutOfMemory, kFailed };

struct BatchReport {
  int64_t rows = 0;
  int64_t requests = 0;  // That had a row in it.
  double real_elements = 0;
  double padding_elements = 0;
  Duration compute = {};
  double shared_elements = 0;  // Of the real ones, those that were taken from another row.
};

// A worker's round is: NextChance, claim the device, Observe, Decide (planner.h), Take, Start,
// Finish, any retries, and EndRound. Requests may come and go between any two of those, but from
// Observe to Take no other worker may be doing the same.
class Policy {
 public:
  Policy(PolicySpec spec, std::span<const DeviceSpec> devices);

  // Queues a request, or says why not:
  //   ResourceExhausted  a row can never fit a batch
  //   DeadlineExceeded   it would end too late; or the queue has stood for a while, and the work
  //                      ahead of it would take over half of its time. An idle model runs anything
  //   Unavailable        the queue is full of requests that are at least as urgent, and its caller
  //                      would have more than an equal part of that
  // Less urgent ones that have to make room are added to `shed`. `devices` is how many the model
  // has to itself, counting one that it shares as a fraction.
  absl::Status Admit(RequestId request, const Demand& demand, double devices, TimePoint now,
                     Refusals& shed);

  // Whether a large request should send another slice before one has been answered. Those are never
  // refused for a full queue, so this keeps them from filling it.
  bool WantsSlices() const;

  Refusal Withdraw(RequestId request, absl::Status why);
  Refusals WithdrawAll(const absl::Status& why);
  Refusals Expire(TimePoint now);
  TimePoint NextDeadline() const { return backlog_.NextDeadline(); }

  // From now on, holds no batch back for more rows.
  void StopHolding();

  // When the worker may claim its device, unless something changes first.
  TimePoint NextChance(WorkerId worker, bool contended) const;

  // Takes a time that does not grow with the backlog. Nothing if that is empty.
  std::optional<Situation> Observe(WorkerId worker, bool contended, TimePoint now);

  // Carries out a plan as far as it still holds, and returns the rows that are to run.
  std::vector<RowId> Take(const Plan& plan, Refusals& late);

  void Start(WorkerId worker, const Tally& batch, int cores, TimePoint now);
  BatchReport Finish(WorkerId worker, BatchOutcome outcome, TimePoint now);

  // Each row of the worker's batch has succeeded, or has failed alone.
  void EndRound(WorkerId worker, TimePoint now);

  DeviceSchedule& device(size_t index) { return devices_[index].schedule; }
  Totals waiting() const { return backlog_.All(); }

  // `max_elements`, or less after a batch has run out of memory.
  int64_t BatchElements(TimePoint now) const { return batch_limit_.At(now); }

 private:
  // One worker's batch and its retries.
  struct Round {
    Tally running;
    std::optional<double> too_many_elements;  // The fewest with which several rows ran out.
    bool row_ran_out = false;
  };

  struct Device {
    DeviceSchedule schedule;
    std::vector<Round> rounds;  // By worker.
  };

  struct Shedding {
    int priority = 0;
    TimePoint until;
  };

  Round& RoundOf(WorkerId worker) { return devices_[worker.device].rounds[worker.number]; }
  double SecondsAhead(int priority, double devices, TimePoint now) const;
  absl::Status CheckDeadline(const Demand& demand, double cost, double devices, TimePoint now);
  absl::Status MakeRoom(const Demand& demand, Refusals& shed);
  void NoteShedding(int priority, Duration budget, TimePoint now);
  size_t Horizon() const;

  PolicySpec spec_;
  Duration max_wait_;
  Backlog backlog_;
  BatchLimit batch_limit_;
  std::vector<Device> devices_;
  std::array<StandingQueue, kLowestPriority> standing_;  // Of the work ahead of each priority.
  double devices_at_hand_;                               // As Admit was last told.
  std::optional<Shedding> shedding_;
  std::optional<int64_t> rows_worth_seeing_;  // Judged by the last batch, if it left any waiting.
  TimePoint held_until_;        // While the last plan was to wait, and nothing has changed.
  bool plan_is_stale_ = false;  // Whether something has changed since Observe.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_SCHEDULING_POLICY_H_
