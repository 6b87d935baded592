// How requests enter the engine, and how they leave it without running. worker.cc runs them.
#include "core/engine/engine.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace lengthwise {
namespace {

// A caller's own timer fires a little before ours, and then looks like a cancellation. The gap is
// the time in transit, plus gRPC's rounding of the timeout, which grows with its size.
Duration DeadlineSkew(Duration budget) { return std::chrono::milliseconds(10) + budget / 20; }

std::vector<DeviceSpec> DevicesOf(const std::vector<Lane>& lanes) {
  std::vector<DeviceSpec> devices;
  devices.reserve(lanes.size());
  for (const Lane& lane : lanes) {
    devices.push_back({.workers = static_cast<int>(lane.runners.size()), .cores = lane.cores});
  }
  return devices;
}

}  // namespace

Engine::Engine(PolicySpec policy, std::vector<Lane> lanes, EngineOptions options)
    : options_(options),
      clock_(*options.clock),
      observer_(options.observer != nullptr ? *options.observer : no_observer_),
      lanes_(std::move(lanes)),
      policy_(std::move(policy), DevicesOf(lanes_)) {
  for (const Lane& lane : lanes_) tenants_.emplace_back(*lane.device);
  for (size_t device = 0; device < lanes_.size(); ++device) {
    for (int number = 0; number < std::ssize(lanes_[device].runners); ++number) {
      workers_.emplace_back(WorkerId{device, number}, *lanes_[device].runners[number],
                            tenants_[device]);
    }
  }
  for (Worker& worker : workers_)
    worker.thread = std::jthread(&Engine::Work, this, std::ref(worker));
  watchdog_ = std::jthread(&Engine::Watch, this);
}

Engine::~Engine() { Drain(); }

RequestId Engine::Submit(const Demand& demand, OnOutputs on_outputs) {
  auto request = std::make_unique<OpenRequest>(demand, std::move(on_outputs));
  request->unsettled_rows = std::ssize(demand.rows);
  if (demand.rows.size() > 1) request->kept.resize(demand.rows.size());
  const double devices = demand.deadline == kNever ? 1 : DevicesAtHand();
  RequestId id = 0;
  SettledRequests refused;
  {
    const MutexLock lock(mutex_);
    id = ++last_id_;
    request->arrived = request->ended = clock_.Now();
    Refusals shed;
    request->failure =
        refusal_.ok() ? policy_.Admit(id, demand, devices, request->arrived, shed) : refusal_;
    SettleAll(shed, refused);
    if (request->failure.ok()) {
      open_.emplace(id, std::move(request));
      if (demand.deadline < watch_wakes_at_) watch_changed_.NotifyAll();
    } else {
      refused.push_back(std::move(request));
    }
  }
  AnswerAll(std::move(refused));
  return id;
}

// A device that other models want counts as this one's share of it.
double Engine::DevicesAtHand() const {
  double devices = 0;
  for (const SharedDevice::Tenant& tenant : tenants_) devices += 1.0 / (1 + tenant.Rivals());
  return devices;
}

void Engine::Cancel(RequestId request) {
  SettledRequests cancelled;
  {
    const MutexLock lock(mutex_);
    const auto found = open_.find(request);
    if (found == open_.end()) return;
    const TimePoint deadline = found->second->demand.deadline;
    const bool expired = deadline != kNever &&
                         deadline - clock_.Now() <= DeadlineSkew(deadline - found->second->arrived);
    SettleAll(
        {policy_.Withdraw(request, expired ? absl::DeadlineExceededError("the deadline passed")
                                           : absl::CancelledError("the caller went away"))},
        cancelled);
  }
  AnswerAll(std::move(cancelled));
}

// Counts some of a request's rows as over, and hands it back if they were its last.
std::unique_ptr<OpenRequest> Engine::Settle(const Refusal& refusal) {
  const auto found = open_.find(refusal.request);
  OpenRequest& request = *found->second;
  request.failure.Update(refusal.why);
  request.unsettled_rows -= refusal.rows;
  if (request.unsettled_rows > 0) return nullptr;
  request.ended = clock_.Now();
  return std::move(open_.extract(found).mapped());
}

void Engine::SettleAll(const Refusals& refusals, SettledRequests& settled) {
  for (const Refusal& refusal : refusals) {
    if (auto request = Settle(refusal)) settled.push_back(std::move(request));
  }
  NoteChange();
}

bool Engine::HasEarlierChance(const Worker& worker) const {
  // The first test spares most calls the device's lock.
  return policy_.NextChance(worker.id, /*contended=*/false) < worker.sleeps_until &&
         policy_.NextChance(worker.id, worker.tenant.Contended()) < worker.sleeps_until;
}

// Call it after each change to the policy. It wakes only the workers that now have something to do
// sooner, since waking one costs as much as a small batch.
void Engine::NoteChange() {
  const Backlog::Totals waiting = policy_.waiting();
  observer_.QueueChanged(waiting.requests, waiting.rows);
  const bool drained = waiting.rows == 0 && !refusal_.ok();
  for (Worker& worker : workers_) {
    if (!worker.sleeps_until) continue;
    if (!drained && !HasEarlierChance(worker)) continue;
    worker.sleeps_until.reset();
    worker.woken.NotifyOne();
  }
}

void Engine::StopHolding() {
  const MutexLock lock(mutex_);
  policy_.StopHolding();
  NoteChange();
}

void Engine::Drain() {
  {
    const MutexLock lock(mutex_);
    refusal_.Update(absl::UnavailableError("the model is stopping; retry elsewhere"));
  }
  StopHolding();
  for (Worker& worker : workers_) {
    if (worker.thread.joinable()) worker.thread.join();
  }
  {
    const MutexLock lock(mutex_);
    drained_ = true;
  }
  watch_changed_.NotifyAll();
  if (watchdog_.joinable()) watchdog_.join();
}

int64_t Engine::BatchElements() {
  const MutexLock lock(mutex_);
  return policy_.BatchElements(clock_.Now());
}

void Engine::Watch() {
  TimePoint awake_since = clock_.Now();
  for (TimePoint last_round = awake_since;;) {
    SettledRequests failed;
    {
      const MutexLock lock(mutex_);
      if (drained_) return;
      const TimePoint now = clock_.Now();
      // The batches stood still too, as under SIGSTOP or while a virtual machine moved.
      if (now - std::exchange(last_round, now) > 2 * kWatchInterval) awake_since = now;
      const absl::Status progress = broken_ ? absl::OkStatus() : CheckProgress(awake_since);
      if (!progress.ok()) Break(progress, failed);
      SettleAll(policy_.Expire(now), failed);
      if (failed.empty()) {
        watch_wakes_at_ = std::min(policy_.NextDeadline(), now + kWatchInterval);
        clock_.WaitUntil(watch_changed_, mutex_, watch_wakes_at_);
      }
    }
    AnswerAll(std::move(failed));
  }
}

absl::Status Engine::CheckProgress(TimePoint awake_since) {
  if (!options_.stuck_after) return absl::OkStatus();
  const Duration stuck_after = *options_.stuck_after;
  for (size_t device = 0; device < lanes_.size(); ++device) {
    const DeviceSchedule& schedule = policy_.device(device);
    const std::optional<TimePoint> since = schedule.WaitingSince();
    const bool running = schedule.running() > 0;
    // What holds the device may be a load, which has no engine to watch it. If it is another
    // engine, that one should be the first to tell.
    const Duration limit = stuck_after + (running ? Duration() : 2 * kWatchInterval);
    if (!since || clock_.Now() - std::max(*since, awake_since) < limit) continue;
    return absl::InternalError(absl::StrFormat(
        "%s for over %g s", running ? "a batch has run" : "another model has held the device",
        ToSeconds(stuck_after)));
  }
  return absl::OkStatus();
}

void Engine::Break(const absl::Status& why, SettledRequests& settled) {
  if (broken_.exchange(true)) return;
  refusal_ = absl::UnavailableError(
      absl::StrCat("the model has broken down; retry elsewhere: ", why.message()));
  observer_.Broke(why);
  SettleAll(policy_.WithdrawAll(refusal_), settled);
}

}  // namespace lengthwise
