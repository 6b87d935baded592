// How jobs enter the engine, and how they leave it without running. worker.cc runs them.
#include "core/engine/engine.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"

namespace lengthwise {
namespace {

// A caller's own timer fires a little before ours, and then looks like a cancellation. The gap is
// the time in transit, plus gRPC's rounding of the timeout, which grows with its size.
Duration DeadlineSkew(Duration budget) { return std::chrono::milliseconds(10) + budget / 20; }

// Refusing work teaches the cost model nothing, so an old prediction is tested, not trusted.
constexpr Duration kCostsStayFresh = std::chrono::seconds(5);

constexpr Duration kStuckCheckInterval = std::chrono::seconds(1);

}  // namespace

Engine::Engine(Scheduler scheduler, std::shared_ptr<LearnedCostModel> costs,
               std::vector<Lane> lanes, EngineOptions options)
    : options_(options),
      clock_(*options.clock),
      observer_(options.observer != nullptr ? *options.observer : no_observer_),
      most_row_elements_(scheduler.pricing().max_elements),
      scheduler_(std::move(scheduler)),
      costs_(std::move(costs)),
      costs_measured_at_(clock_.Now()) {
  for (Lane& lane : lanes) devices_.emplace_back(std::move(lane));
  for (Device& device : devices_) {
    for (int number = 0; number < std::ssize(device.lane.runners); ++number) {
      workers_.emplace_back(
          &Engine::Serve, this,
          Worker{.device = device, .runner = *device.lane.runners[number], .number = number});
    }
  }
  watcher_ = std::jthread(&Engine::Watch, this);
}

Engine::~Engine() { Drain(); }

Ticket Engine::Submit(Job job) {
  absl::Status refused;
  Ticket ticket = 0;
  bool wake_workers = false;
  {
    const MutexLock lock(mutex_);
    const TimePoint now = clock_.Now();
    refused = Admit(job, now);
    if (refused.ok()) {
      if (job.deadline < watch_wakes_at_) watch_changed_.NotifyAll();
      // With rows already waiting, workers wait for their device, which an arrival does not change.
      wake_workers = queue_.rows() == 0 || scheduler_.holds_batches();
      ticket = queue_.Add(std::move(job), now, scheduler_.pricing());
      ReportQueue();
    }
  }
  if (wake_workers) work_changed_.NotifyAll();
  if (!refused.ok()) std::move(job.answer)(refused);  // NOLINT(bugprone-use-after-move)
  return ticket;
}

absl::Status Engine::Admit(const Job& job, TimePoint now) const {
  if (!refusal_.ok()) return refusal_;
  const Pricing& pricing = scheduler_.pricing();
  double slowest_row = 0;
  for (const Row& row : job.rows) {
    const Work work = Work::OfRow(row.lengths);
    if (pricing.Elements(work) > static_cast<double>(most_row_elements_)) {
      return absl::ResourceExhaustedError(
          absl::StrFormat("a row of lengths %s can never fit a batch, whose max_elements is %d",
                          FormatDims(row.lengths), most_row_elements_));
    }
    if (job.deadline != kNever) slowest_row = std::max(slowest_row, pricing.costs->Seconds(work));
  }
  if (job.deadline <= now) return absl::DeadlineExceededError("the deadline has already passed");
  if (queue_.rows() > 0 && (queue_.rows() + std::ssize(job.rows) > options_.max_queue_rows ||
                            queue_.bytes() + job.bytes > options_.max_queue_bytes)) {
    return absl::UnavailableError(
        absl::StrFormat("the queue is full, with %d rows in %d bytes; retry later or elsewhere",
                        queue_.rows(), queue_.bytes()));
  }
  if (job.deadline == kNever) return absl::OkStatus();
  const Duration budget = job.deadline - now;
  const double ahead = queue_.seconds() / DevicesAtHand();
  const bool too_slow = slowest_row > ToSeconds(budget) && CostsAreFresh(now);
  if (Scheduler::CanMeet(budget, ahead) && !too_slow) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrFormat(
      "the deadline, in %.1f ms, is out of reach: %.1f ms of work is queued and this takes %.1f ms",
      1e3 * ToSeconds(budget), 1e3 * ahead, 1e3 * slowest_row));
}

bool Engine::CostsAreFresh(TimePoint now) const {
  return now < costs_measured_at_ + kCostsStayFresh;
}

// A device that other models want counts as this one's share of it.
double Engine::DevicesAtHand() const {
  double devices = 0;
  for (const Device& device : devices_) devices += 1.0 / (1 + device.tenant.Rivals());
  return devices;
}

void Engine::Cancel(Ticket ticket) {
  std::unique_ptr<Call> cancelled;
  {
    const MutexLock lock(mutex_);
    Call* const call = queue_.Find(ticket);
    if (call == nullptr) return;
    const TimePoint deadline = call->job.deadline;
    const bool expired =
        deadline != kNever && deadline - clock_.Now() <= DeadlineSkew(deadline - call->arrived);
    cancelled = queue_.Fail(*call, expired ? absl::DeadlineExceededError("the deadline passed")
                                           : absl::CancelledError("the caller went away"));
    ReportQueue();
  }
  if (cancelled) std::move(*cancelled).Answer();
}

void Engine::StopHolding() {
  {
    const MutexLock lock(mutex_);
    scheduler_.StopHolding();
  }
  work_changed_.NotifyAll();
}

void Engine::Close() {
  {
    const MutexLock lock(mutex_);
    refusal_.Update(absl::UnavailableError("the model is stopping; retry elsewhere"));
  }
  StopHolding();
}

void Engine::Drain() {
  Close();
  workers_.clear();
  {
    const MutexLock lock(mutex_);
    drained_ = true;
  }
  watch_changed_.NotifyAll();
  if (watcher_.joinable()) watcher_.join();
}

void Engine::Watch() {
  while (true) {
    Calls failed;
    {
      const MutexLock lock(mutex_);
      if (drained_) return;
      const TimePoint now = clock_.Now();
      const absl::Status progress = broken_ ? absl::OkStatus() : CheckProgress(now);
      failed = progress.ok() ? queue_.FailExpired(now) : Break(progress);
      ReportQueue();
      if (failed.empty()) {
        watch_wakes_at_ = std::min(queue_.NextDeadline(), now + kStuckCheckInterval);
        clock_.WaitUntil(watch_changed_, mutex_, watch_wakes_at_);
      }
    }
    AnswerAll(std::move(failed));
  }
}

absl::Status Engine::CheckProgress(TimePoint now) const {
  if (!options_.stuck_after) return absl::OkStatus();
  for (const Device& device : devices_) {
    const bool running = device.unfinished > 0;
    // What holds the device may be a load, which has no engine to watch it. If it is another
    // engine, that one should be the first to tell.
    const Duration limit = *options_.stuck_after + (running ? Duration() : 2 * kStuckCheckInterval);
    // Side by side, the others' progress says nothing of one batch.
    const TimePoint since =
        std::min(device.progressed, device.shares ? device.shares->HeldSince() : kNever);
    if ((running || device.starting) && now - since >= limit) {
      return absl::InternalError(absl::StrFormat(
          "%s for over %g s", running ? "a batch has run" : "another model has held the device",
          ToSeconds(*options_.stuck_after)));
    }
  }
  return absl::OkStatus();
}

Calls Engine::Break(const absl::Status& why) {
  if (std::exchange(broken_, true)) return {};
  refusal_ = absl::UnavailableError(
      absl::StrCat("the model has broken down; retry elsewhere: ", why.message()));
  observer_.Broke(why);
  work_changed_.NotifyAll();
  return queue_.FailAll(refusal_);
}

void Engine::ReportQueue() { observer_.QueueChanged(queue_.jobs(), queue_.rows()); }

}  // namespace lengthwise
