// Carries out one model's Policy, with threads and a clock.
#ifndef LENGTHWISE_CORE_ENGINE_ENGINE_H_
#define LENGTHWISE_CORE_ENGINE_ENGINE_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"

#include "core/base/clock.h"
#include "core/base/mutex.h"
#include "core/engine/lane.h"
#include "core/engine/open_request.h"
#include "core/scheduling/policy.h"

namespace lengthwise {

// Each runner gets a worker, which picks a batch, runs it and hands out its outputs. Batches form
// late, when their device can take one: an idle engine runs a lone request at once, and a busy one
// batches what arrived meanwhile. A watchdog drops expired requests and notices a stuck batch. They
// borrow their threads, so an idle engine has none.
//
// Thread-safe.
class Engine {
 public:
  // A longer gap between two of the watchdog's rounds means that the process was paused.
  static constexpr Duration kWatchInterval = std::chrono::seconds(1);

  Engine(PolicySpec policy, std::vector<Lane> lanes, const EngineOptions& options);

  // Drains.
  ~Engine();

  // Never waits for a batch or a plan. `on_outputs` may be called before this returns. It gets the
  // rows' outputs, an error of Policy::Admit, or:
  //   Unavailable        a more urgent request took its place, or the engine is stopping or broken
  //   DeadlineExceeded   the deadline passed or came out of reach while it waited
  //   ResourceExhausted  a row runs out of memory alone
  //   Cancelled          see Cancel
  //   Internal           the model fails on one of these rows; other requests are not affected
  RequestId Submit(const Demand& demand, OnOutputs on_outputs) ABSL_LOCKS_EXCLUDED(mutex_);

  // Frees the request's place at once. Rows that are running finish first: they are being read.
  void Cancel(RequestId request) ABSL_LOCKS_EXCLUDED(mutex_);

  // From now on, holds no batch back for more rows.
  void StopHolding() ABSL_LOCKS_EXCLUDED(mutex_);

  // Refuses new requests, and returns when those admitted have been answered. One caller at a time.
  void Drain() ABSL_LOCKS_EXCLUDED(mutex_);

  // As the policy's.
  bool WantsSlices() ABSL_LOCKS_EXCLUDED(mutex_);
  int64_t BatchElements() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  using Turn = SharedDevice::Turn;
  using Lease = ThreadCache::Lease;

  struct Worker {
    Worker(WorkerId id, BatchRunner& runner, SharedDevice::Tenant& tenant)
        : id(id), runner(runner), tenant(tenant) {}

    const WorkerId id;
    BatchRunner& runner;
    SharedDevice::Tenant& tenant;
    Condition woken;

    // Guarded by `mutex_`. A worker that has nothing in view is parked, and has no thread.
    std::optional<TimePoint> sleeps_until = kNever;
    bool parked = true;
  };

  // engine.cc
  double DevicesAtHand() const;
  std::unique_ptr<OpenRequest> Settle(const Refusal& refusal) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SettleAll(const Refusals& refusals, SettledRequests& settled)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasEarlierChance(const Worker& worker) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteChange() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Watch(Lease& lease) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status CheckProgress(TimePoint awake_since) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Break(const absl::Status& why, SettledRequests& settled)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // worker.cc
  void Resume(Worker& worker, std::optional<Turn> turn);
  void Work(Worker& worker, std::optional<Turn> turn, Lease& lease) ABSL_LOCKS_EXCLUDED(mutex_);
  void Sleep(Worker& worker, TimePoint until) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool ClaimDevice(Worker& worker, Lease& lease) ABSL_LOCKS_EXCLUDED(mutex_);
  Batch PickBatch(Worker& worker) ABSL_LOCKS_EXCLUDED(mutex_, planning_);
  Batch TakeRows(const Plan& plan, Refusals& late) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StartBatch(Worker& worker, const Batch& batch, int cores)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool RunAndDeliver(Worker& worker, const Batch& batch, Turn turn) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<RowOutputs> Run(Worker& worker, const Batch& batch) ABSL_LOCKS_EXCLUDED(mutex_);
  void Isolate(Worker& worker, const Batch& failed) ABSL_LOCKS_EXCLUDED(mutex_);
  void Deliver(const Batch& batch, const BatchSummary& summary,
               const absl::StatusOr<RowOutputs>& outputs) ABSL_LOCKS_EXCLUDED(mutex_);

  EngineObserver no_observer_;
  const EngineOptions options_;
  Clock& clock_;
  EngineObserver& observer_;
  const std::vector<Lane> lanes_;
  std::deque<SharedDevice::Tenant> tenants_;  // By lane.
  std::atomic<bool> broken_ = false;

  // Workers plan one at a time, but callers never wait for that.
  Mutex planning_ ABSL_ACQUIRED_BEFORE(mutex_);

  Mutex mutex_;
  Condition watch_changed_;  // Wakes the watchdog.
  Condition resting_;        // A worker has parked, or the watchdog has gone.
  Policy policy_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<RequestId, std::unique_ptr<OpenRequest>> open_ ABSL_GUARDED_BY(mutex_);
  RequestId last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);  // Set once it is stopping or broken.
  bool drained_ ABSL_GUARDED_BY(mutex_) = false;
  bool watched_ ABSL_GUARDED_BY(mutex_) = false;
  TimePoint watch_wakes_at_ ABSL_GUARDED_BY(mutex_) = kNever;

  std::deque<Worker> workers_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_ENGINE_H_
