// The loop of an engine's workers: pick a batch, run it, answer it.
#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"

#include "core/base/catching.h"
#include "core/engine/engine.h"
#include "core/engine/short_turn.h"

namespace lengthwise {
namespace {

// How long before a device should be free its next batch is picked, on top of the time to stage it.
// Earlier misses rows that are about to arrive; later leaves the device idle.
constexpr Duration kLead = std::chrono::microseconds(200);

// One batch running, and one ready behind it.
constexpr int kMostUnfinished = 2;

// The adjacent rows of a batch that belong to one call.
struct Share {
  Call* call = nullptr;
  size_t first = 0;
  size_t count = 0;
  std::unique_ptr<Call> completed;
};

std::vector<Share> SharesOf(const Batch& batch) {
  std::vector<Share> shares;
  for (size_t row = 0; row < batch.size(); ++row) {
    if (shares.empty() || shares.back().call != batch.calls[row]) {
      shares.push_back({.call = batch.calls[row], .first = row});
    }
    ++shares.back().count;
  }
  return shares;
}

Duration TimeOf(const Plan& plan, std::span<const Waiting> queue, const Pricing& pricing) {
  Tally tally;
  for (const int64_t row : plan.run_now) tally.Add(queue[row].lengths);
  return FromSeconds(pricing.costs->Seconds(pricing.WorkOf(tally)));
}

// From 0 to 1. A row with no lengths counts as one cell, as does an empty one.
double ShareOfWork(const Plan& plan, std::span<const Waiting> queue) {
  const auto cells = [](const Waiting& row) {
    return std::max(Work::OfRow(row.lengths).cells, 1.0);
  };
  double planned = 0;
  double all = 0;
  for (const int64_t row : plan.run_now) planned += cells(queue[row]);
  for (const Waiting& row : queue) all += cells(row);
  return planned / all;
}

// The runner's error, in the codes that Submit promises.
absl::Status ForCaller(const absl::Status& error) {
  if (absl::IsResourceExhausted(error) || absl::IsUnavailable(error)) return error;
  return absl::InternalError(error.message());
}

}  // namespace

void Engine::Serve(Worker worker) {
  while (const std::optional<Batch> batch = NextBatch(worker)) {
    Shortage shortage;
    worker.shortage = &shortage;
    if (!Try(worker, *batch)) Isolate(worker, *batch);
    // If one row is to blame, its batches say nothing about how large a batch can be.
    if (!shortage.least_elements || shortage.of_one_row) continue;
    const MutexLock lock(mutex_);
    scheduler_.LimitElements(static_cast<int64_t>(*shortage.least_elements * 0.75));
  }
}

// Returns with the device's turn, or with nothing once the engine has drained.
std::optional<Batch> Engine::NextBatch(Worker worker) {
  Device& device = worker.device;
  const MutexLock lock(mutex_);
  if (device.shares) device.shares->SetIdle(worker.number, true);
  const auto defers = [&] { return device.shares && !device.shares->IsFirstIdle(worker.number); };
  while (refusal_.ok() || queue_.rows() > 0) {
    TimePoint wake_at = NextChance(worker);
    if (wake_at <= clock_.Now()) {
      TakeTurn(device);
      const Plan plan = Decide(device);
      if (!plan.run_now.empty()) {
        if (device.shares) device.shares->Hold(worker.number, CoresFor(device, plan), clock_.Now());
        return Take(plan);
      }
      device.starting = false;
      device.tenant.Release(/*more=*/false);
      // Not while it holds rows back, or the runners would wake each other without end, unless
      // another has become the one to ask again.
      if (queue_.rows() == 0 || device.retrying > 0 || defers()) work_changed_.NotifyAll();
      if (queue_.rows() == 0) continue;
      wake_at = plan.ask_again_at;
    }
    if (!defers()) device.tenant.Leave();
    clock_.WaitUntil(work_changed_, mutex_, wake_at);
  }
  device.tenant.Leave();
  return std::nullopt;
}

// When the worker may pick a batch, unless something changes first.
TimePoint Engine::NextChance(Worker worker) const {
  const Device& device = worker.device;
  if (queue_.rows() == 0 || device.starting) return kNever;
  if (const std::optional<CoreShares>& shares = device.shares) {
    // Models take turns with the whole CPU, so a second batch would only lengthen this one's turn.
    const int needed = device.tenant.Contended() ? shares->cores() : 1;
    const bool may = shares->IsFirstIdle(worker.number) && device.retrying == 0;
    return may && shares->free() >= needed ? TimePoint() : kNever;
  }
  if (device.unfinished >= kMostUnfinished) return kNever;
  return device.unfinished == 0 ? TimePoint() : device.expected_free - device.staging - kLead;
}

// Its share, or as many more of the free ones as its nearest deadline calls for.
int Engine::CoresFor(const Device& device, const Plan& plan) {
  const CoreShares& shares = *device.shares;
  if (device.tenant.Contended()) return shares.free();
  const std::span<const Waiting> queue = queue_.Rows();
  const int share = shares.CoresFor(ShareOfWork(plan, queue));
  TimePoint deadline = kNever;
  for (const int64_t row : plan.run_now) deadline = std::min(deadline, queue[row].deadline);
  if (deadline == kNever) return share;
  const double left = ToSeconds(std::max(deadline - clock_.Now(), Duration(1)));
  const double needed =
      shares.cores() * ToSeconds(TimeOf(plan, queue, scheduler_.pricing())) / left;
  return static_cast<int>(std::clamp<double>(std::ceil(needed), share, shares.free()));
}

// Lets go of the lock while it waits.
void Engine::TakeTurn(Device& device) {
  ++device.retrying;
  while (device.starting || (device.shares && device.shares->free() == 0))
    work_changed_.Wait(mutex_);
  --device.retrying;
  device.starting = true;
  if (device.unfinished == 0) device.progressed = clock_.Now();
  mutex_.Unlock();
  device.tenant.Acquire();
  mutex_.Lock();
}

// No row of the plan is bound to miss its deadline. Lets go of the lock to answer those that are.
Plan Engine::Decide(const Device& device) {
  while (true) {
    const TimePoint now = clock_.Now();
    std::optional<Calls> failed = queue_.FailExpired(now);
    if (failed->empty()) {
      if (queue_.rows() == 0) return {};
      Plan plan = scheduler_.Decide(queue_.Rows(), now);
      // The rest of a batch that was held until it was full would only be held again.
      if (!scheduler_.holds_batches() && device.tenant.Contended()) {
        ShortenTurn(plan, queue_.Rows(), scheduler_.pricing(), now);
      }
      if (plan.run_now.empty() || queue_.NextDeadline() == kNever || !CostsAreFresh(now))
        return plan;
      Duration time = TimeOf(plan, queue_.Rows(), scheduler_.pricing());
      if (device.shares) {
        time = time * device.shares->cores() / CoresFor(device, plan);
      } else if (device.unfinished > 0) {
        time += std::max(device.expected_free - now, Duration());
      }
      failed = queue_.FailLate(plan.run_now, now + time);
      if (!failed) return plan;
    }
    ReportQueue();
    mutex_.Unlock();
    AnswerAll(*std::move(failed));
    mutex_.Lock();
  }
}

Batch Engine::Take(const Plan& plan) {
  const TimePoint now = clock_.Now();
  Batch batch = queue_.Take(plan.run_now);
  for (Call* call : batch.calls) {
    if (!std::exchange(call->started, true)) observer_.JobStarted(now - call->arrived);
  }
  ReportQueue();
  return batch;
}

// Requires the device's turn, and gives it up.
absl::StatusOr<RowOutputs> Engine::Run(Worker worker, const Batch& batch) {
  Device& device = worker.device;
  Attempt attempt{.jobs = std::ssize(SharesOf(batch)), .began = clock_.Now()};
  for (const Row* row : batch.rows) attempt.tally.Add(row->lengths);
  absl::Status started;
  {
    const MutexLock lock(mutex_);
    attempt.work = scheduler_.pricing().WorkOf(attempt.tally);
    if (device.unfinished++ == 0) device.progressed = device.expected_free = attempt.began;
    device.expected_free = std::max(device.expected_free, attempt.began) +
                           FromSeconds(scheduler_.pricing().costs->Seconds(attempt.work));
    if (broken_) started = refusal_;
    if (device.shares) {
      const int cores = device.shares->HeldBy(worker.number);
      worker.runner.UseCores(cores);
      attempt.device_share = static_cast<double>(cores) / device.shares->cores();
      device.starting = false;
      if (device.shares->free() > 0) work_changed_.NotifyAll();
    }
  }
  if (started.ok()) started = Catching([&] { return worker.runner.Start(batch.rows); });
  if (!device.shares) {
    {
      const MutexLock lock(mutex_);
      device.starting = false;
      device.staging += (clock_.Now() - attempt.began - device.staging) / 8;
    }
    work_changed_.NotifyAll();
  }
  absl::StatusOr<RowOutputs> outputs =
      started.ok() ? Catching([&] { return worker.runner.Finish(); }) : started;
  if (outputs.ok() && outputs->rows() != batch.size()) {
    outputs = absl::InternalError(
        absl::StrCat("the model gave ", outputs->rows(), " results for ", batch.size(), " rows"));
  }
  return Account(worker, attempt, std::move(outputs));
}

// Frees the device for its next batch, and learns from this one.
absl::StatusOr<RowOutputs> Engine::Account(Worker worker, const Attempt& attempt,
                                           absl::StatusOr<RowOutputs> outputs) {
  Device& device = worker.device;
  Calls broken;
  BatchReport report{.rows = attempt.tally.rows, .jobs = attempt.jobs};
  {
    const MutexLock lock(mutex_);
    const TimePoint now = clock_.Now();
    // A batch staged behind another began only when that one ended.
    report.compute = now - std::max(attempt.began, device.shares ? TimePoint() : device.progressed);
    device.progressed = now;
    if (device.shares) device.shares->Release(worker.number);
    --device.unfinished;
    device.tenant.Release(/*more=*/queue_.rows() > 0 || !outputs.ok());
    const double elements = scheduler_.pricing().Elements(attempt.work);
    report.real_elements = scheduler_.pricing().Elements(attempt.tally.real);
    report.padding_elements = elements - report.real_elements;
    if (outputs.ok() && costs_) {
      costs_->Observe(attempt.work, attempt.device_share * ToSeconds(report.compute));
      costs_measured_at_ = now;
    } else if (absl::IsResourceExhausted(outputs.status())) {
      auto& [least, of_one_row] = *worker.shortage;
      of_one_row |= report.rows == 1;
      if (report.rows > 1) least = std::min(least.value_or(elements), elements);
    } else if (absl::IsDataLoss(outputs.status())) {
      broken = Break(outputs.status());
      outputs = refusal_;
      ReportQueue();
    }
  }
  work_changed_.NotifyAll();
  AnswerAll(std::move(broken));
  if (outputs.ok()) {
    observer_.BatchFinished(report);
  } else {
    observer_.BatchFailed(report.rows, outputs.status());
  }
  return outputs;
}

// Runs the batch and answers it, unless it fails in a way that fewer rows might not.
bool Engine::Try(Worker worker, const Batch& batch) {
  const absl::StatusOr<RowOutputs> outputs = Run(worker, batch);
  if (!outputs.ok() && batch.size() > 1 && !absl::IsUnavailable(outputs.status())) return false;
  Deliver(batch, outputs);
  return true;
}

// Finds the rows at fault by halving. If both halves fail there may be many, and their rows run
// alone. So the search runs each row at most three more times on average.
void Engine::Isolate(Worker worker, const Batch& failed) {
  const auto retry = [&](const Batch& part) {
    {
      const MutexLock lock(mutex_);
      TakeTurn(worker.device);
      if (std::optional<CoreShares>& shares = worker.device.shares)
        shares->Hold(worker.number, shares->free(), clock_.Now());
    }
    return Try(worker, part);
  };
  const size_t half = failed.size() / 2;
  const Batch first = failed.Slice(0, half);
  const Batch second = failed.Slice(half, failed.size() - half);
  const bool first_answered = retry(first);
  const bool second_answered = retry(second);
  if (first_answered && second_answered) return;
  if (first_answered || second_answered) return Isolate(worker, first_answered ? second : first);
  for (size_t row = 0; row < failed.size(); ++row) retry(failed.Slice(row, 1));
}

// A call that this batch completes is answered straight from the runner's buffers. The others keep
// a copy, since the next batch overwrites those.
void Engine::Deliver(const Batch& batch, const absl::StatusOr<RowOutputs>& outputs) {
  std::vector<Share> shares = SharesOf(batch);
  {
    const MutexLock lock(mutex_);
    for (Share& share : shares) {
      const auto count = static_cast<int64_t>(share.count);
      if (outputs.ok() && (share.call->queued > 0 || share.call->running > count)) continue;
      share.completed =
          queue_.Settle(*std::exchange(share.call, nullptr), count,
                        outputs.ok() ? absl::OkStatus() : ForCaller(outputs.status()));
    }
    if (!outputs.ok()) ReportQueue();
  }
  for (Share& share : shares) {
    const std::span<const size_t> rows = std::span(batch.indices).subspan(share.first, share.count);
    if (share.completed) {
      std::move(*share.completed).Answer(rows, outputs.ok() ? &*outputs : nullptr, share.first);
    }
    if (share.call == nullptr) continue;
    const absl::Status kept = Catching([&] {
      for (size_t i = 0; i < rows.size(); ++i)
        share.call->Keep(rows[i], (*outputs)[share.first + i]);
      return absl::OkStatus();
    });
    {
      const MutexLock lock(mutex_);
      share.completed = queue_.Settle(*share.call, std::ssize(rows), kept);
      if (!kept.ok()) ReportQueue();
    }
    if (share.completed) std::move(*share.completed).Answer();
  }
}

}  // namespace lengthwise
