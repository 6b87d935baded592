// How requests enter the engine, and how they leave it without running. worker.cc runs them.
#include "core/engine/engine.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace lengthwise {
namespace {

std::vector<DeviceSpec> DevicesOf(const std::vector<Lane>& lanes) {
  std::vector<DeviceSpec> devices;
  devices.reserve(lanes.size());
  for (const Lane& lane : lanes) {
    devices.push_back({.workers = static_cast<int>(lane.runners.size()), .cores = lane.cores});
  }
  return devices;
}

}  // namespace

absl::Status ReserveThreads(std::span<const Lane> lanes, const EngineOptions& options) {
  size_t workers = 1;  // For the next model's batch, while this one's is handed out.
  for (const Lane& lane : lanes) workers += lane.runners.size();
  ABSL_RETURN_IF_ERROR(options.workers->Reserve(workers));
  return options.watchdogs->Reserve(1);
}

Engine::Engine(PolicySpec policy, std::vector<Lane> lanes, const EngineOptions& options)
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
      policy_.device(device).SetIdle(number);
    }
  }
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
      if (!std::exchange(watched_, true)) {
        options_.watchdogs->Run([this](Lease& lease) { Watch(lease); });
      } else if (demand.deadline < watch_wakes_at_) {
        watch_changed_.NotifyAll();
      }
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
    const OpenRequest& open = *found->second;
    const absl::Status why = WhyCancelled(open.arrived, open.demand.deadline, clock_.Now());
    SettleAll({policy_.Withdraw(request, why)}, cancelled);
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
  const Totals waiting = policy_.waiting();
  observer_.QueueChanged(waiting.requests, waiting.rows);
  const bool drained = waiting.rows == 0 && !refusal_.ok();
  for (Worker& worker : workers_) {
    if (!worker.sleeps_until) continue;
    if (drained ? worker.parked : !HasEarlierChance(worker)) continue;
    worker.sleeps_until.reset();
    std::exchange(worker.parked, false) ? Resume(worker, std::nullopt) : worker.woken.NotifyOne();
  }
}

void Engine::StopHolding() {
  const MutexLock lock(mutex_);
  policy_.StopHolding();
  NoteChange();
}

void Engine::Drain() {
  const MutexLock lock(mutex_);
  refusal_.Update(absl::UnavailableError("the model is stopping; retry elsewhere"));
  policy_.StopHolding();
  NoteChange();
  while (!std::ranges::all_of(workers_, &Worker::parked)) resting_.Wait(mutex_);
  for (SharedDevice::Tenant& tenant : tenants_) tenant.Leave();
  drained_ = true;
  watch_changed_.NotifyAll();
  while (watched_) resting_.Wait(mutex_);
}

bool Engine::WantsSlices() {
  const MutexLock lock(mutex_);
  return policy_.WantsSlices();
}

int64_t Engine::BatchElements() {
  const MutexLock lock(mutex_);
  return policy_.BatchElements(clock_.Now());
}

// It stays for a round at the least, so that brief requests do not each have to wake it.
void Engine::Watch(Lease& lease) {
  const TimePoint began = clock_.Now();
  TimePoint awake_since = began;
  for (TimePoint last_round = awake_since;;) {
    SettledRequests failed;
    {
      const MutexLock lock(mutex_);
      const TimePoint now = clock_.Now();
      if (drained_ || (open_.empty() && now - began >= kWatchInterval)) {
        watched_ = false;
        lease.Release();
        return resting_.NotifyAll();
      }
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
