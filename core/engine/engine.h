// Admits one model's requests, and runs them in batches.
#ifndef LENGTHWISE_CORE_ENGINE_ENGINE_H_
#define LENGTHWISE_CORE_ENGINE_ENGINE_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"

#include "core/base/clock.h"
#include "core/base/mutex.h"
#include "core/engine/batch_runner.h"
#include "core/engine/core_shares.h"
#include "core/engine/job.h"
#include "core/engine/queue.h"
#include "core/engine/shared_device.h"
#include "core/grouping/scheduler.h"

namespace lengthwise {

// The runners of one device.
struct Lane {
  std::vector<std::unique_ptr<BatchRunner>> runners;
  std::shared_ptr<SharedDevice> device = std::make_shared<SharedDevice>();

  // If set, the runners divide this many cores, and run side by side: see CoreShares. Otherwise
  // they take turns. Their calls to Start then never overlap, but one may Start while another's
  // batch runs or is being answered, which keeps the device busy.
  std::optional<int> cores;
};

struct EngineOptions {
  // An empty queue takes any one job, so none is refused for ever.
  int64_t max_queue_rows = 4096;
  int64_t max_queue_bytes = int64_t{1} << 30;

  // A batch that runs for longer breaks the engine. Unset: none does.
  std::optional<Duration> stuck_after = std::chrono::minutes(10);

  // These outlive the engine.
  Clock* clock = &Clock::Real();
  EngineObserver* observer = nullptr;
};

// Each runner gets a thread, which picks a batch, runs it and answers it. Batches form late, when
// their device can take one: an idle engine runs a lone request at once, and a busy one batches
// what arrived meanwhile. One more thread drops expired requests, even while every runner is busy.
//
// Thread-safe.
class Engine {
 public:
  // Live batches correct `costs`, which the scheduler reads. Null leaves its costs as they are.
  Engine(Scheduler scheduler, std::shared_ptr<LearnedCostModel> costs, std::vector<Lane> lanes,
         EngineOptions options);

  // Drains.
  ~Engine();

  // Never waits for the model. The answer is the outputs, or:
  //   Unavailable        the queue is full, or the engine is stopping or broken
  //   DeadlineExceeded   the deadline passed or is out of reach; the job did not run
  //   ResourceExhausted  a row is over max_elements, or runs out of memory alone
  //   Cancelled          see Cancel
  //   Internal           the model fails on one of these rows; other jobs are not affected
  Ticket Submit(Job job) ABSL_LOCKS_EXCLUDED(mutex_);

  // Frees the job's place at once. Rows that are running finish first, since they are being read.
  void Cancel(Ticket ticket) ABSL_LOCKS_EXCLUDED(mutex_);

  // From now on, holds no batch back for more rows.
  void StopHolding() ABSL_LOCKS_EXCLUDED(mutex_);

  // Refuses new jobs, and stops holding. Does not wait.
  void Close() ABSL_LOCKS_EXCLUDED(mutex_);

  // Closes, and returns when all the admitted jobs have been answered. One caller at a time.
  void Drain() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  // The state of one Lane's device.
  struct Device {
    explicit Device(Lane given) : lane(std::move(given)), tenant(*lane.device) {
      if (lane.cores) shares.emplace(*lane.cores, std::ssize(lane.runners));
    }

    Lane lane;
    SharedDevice::Tenant tenant;
    std::optional<CoreShares> shares;
    bool starting = false;    // Some runner has the turn to Start, or waits on other models for it.
    int retrying = 0;         // Runners that wait for that turn, with a failed batch in hand.
    int unfinished = 0;       // Batches handed to it.
    TimePoint progressed;     // When it last finished a batch, or left off idling.
    TimePoint expected_free;  // When its unfinished batches should end.
    Duration staging = {};    // How long Start has lately taken.
  };

  // What one batch and its retries showed about memory.
  struct Shortage {
    std::optional<double> least_elements;  // Of the batches of several rows that ran out.
    bool of_one_row = false;               // Some row ran out alone.
  };

  // One runner, for the thread that drives it.
  struct Worker {
    Device& device;
    BatchRunner& runner;
    int number = 0;                // Among its lane's runners.
    Shortage* shortage = nullptr;  // Of the batch in hand.
  };

  // One run of one batch.
  struct Attempt {
    Tally tally;
    int64_t jobs = 0;
    Work work;
    TimePoint began;
    double device_share = 1;  // Costs are in seconds of the whole device.
  };

  // engine.cc
  absl::Status Admit(const Job& job, TimePoint now) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool CostsAreFresh(TimePoint now) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  double DevicesAtHand() const;
  void Watch() ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status CheckProgress(TimePoint now) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Calls Break(const absl::Status& why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReportQueue() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // worker.cc
  void Serve(Worker worker) ABSL_LOCKS_EXCLUDED(mutex_);
  std::optional<Batch> NextBatch(Worker worker) ABSL_LOCKS_EXCLUDED(mutex_);
  TimePoint NextChance(Worker worker) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int CoresFor(const Device& device, const Plan& plan) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Plan Decide(const Device& device) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Batch Take(const Plan& plan) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TakeTurn(Device& device) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<RowOutputs> Run(Worker worker, const Batch& batch) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<RowOutputs> Account(Worker worker, const Attempt& attempt,
                                     absl::StatusOr<RowOutputs> outputs)
      ABSL_LOCKS_EXCLUDED(mutex_);
  bool Try(Worker worker, const Batch& batch) ABSL_LOCKS_EXCLUDED(mutex_);
  void Isolate(Worker worker, const Batch& failed) ABSL_LOCKS_EXCLUDED(mutex_);
  void Deliver(const Batch& batch, const absl::StatusOr<RowOutputs>& outputs)
      ABSL_LOCKS_EXCLUDED(mutex_);

  EngineObserver no_observer_;
  const EngineOptions options_;
  Clock& clock_;
  EngineObserver& observer_;
  const int64_t most_row_elements_;

  Mutex mutex_;
  Condition work_changed_;   // Wakes workers.
  Condition watch_changed_;  // Wakes Watch.
  Scheduler scheduler_ ABSL_GUARDED_BY(mutex_);
  const std::shared_ptr<LearnedCostModel> costs_ ABSL_PT_GUARDED_BY(mutex_);
  Queue queue_ ABSL_GUARDED_BY(mutex_);
  std::deque<Device> devices_;                    // Their state is guarded by `mutex_`.
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);  // Set once it is stopping or broken.
  bool broken_ ABSL_GUARDED_BY(mutex_) = false;
  bool drained_ ABSL_GUARDED_BY(mutex_) = false;
  TimePoint watch_wakes_at_ ABSL_GUARDED_BY(mutex_) = kNever;
  TimePoint costs_measured_at_ ABSL_GUARDED_BY(mutex_);

  std::vector<std::jthread> workers_;
  std::jthread watcher_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_ENGINE_H_
