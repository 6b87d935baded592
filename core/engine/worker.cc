// The loop of an engine's workers: pick a batch, run it, hand out its outputs.
#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/base/catching.h"
#include "core/engine/engine.h"
#include "core/scheduling/bisection.h"
#include "core/scheduling/planner.h"

namespace lengthwise {
namespace {

BatchOutcome OutcomeOf(BatchFault fault) {
  if (fault == BatchFault::kNone) return BatchOutcome::kSucceeded;
  return fault == BatchFault::kOutOfMemory ? BatchOutcome::kOutOfMemory : BatchOutcome::kFailed;
}

// The adjacent rows of a batch that belong to one request.
struct Share {
  size_t first = 0;
  size_t count = 0;
  std::unique_ptr<OpenRequest> settled;  // If these were its last rows.
  OpenRequest* unfinished = nullptr;     // If it has more, and needs these outputs later.
};

std::vector<Share> SharesOf(const Batch& batch) {
  std::vector<Share> shares;
  for (size_t first = 0; first < batch.size(); first += shares.back().count) {
    shares.push_back({.first = first, .count = batch.RowsOfRequest(first)});
  }
  return shares;
}

}  // namespace

void Engine::Resume(Worker& worker, std::optional<Turn> turn) {
  options_.workers->Run([this, &worker, turn = std::move(turn)](Lease& lease) mutable {
    Work(worker, std::move(turn), lease);
  });
}

// Returns whenever it would wait for long: once it has parked, or while another model has the
// device. With a `turn`, it has claimed the device already.
void Engine::Work(Worker& worker, std::optional<Turn> turn, Lease& lease) {
  for (; turn || ClaimDevice(worker, lease); turn.reset()) {
    if (!turn) {
      turn = worker.tenant.TakeTurn([this, &worker](Turn its) { Resume(worker, std::move(its)); });
      if (!turn) return;
    }
    const Batch batch = PickBatch(worker);
    if (batch.size() == 0) {
      turn->End(/*more=*/true);
    } else if (!RunAndDeliver(worker, batch, *std::move(turn))) {
      Isolate(worker, batch);
    }
  }
}

void Engine::Sleep(Worker& worker, TimePoint until) {
  worker.sleeps_until = until;
  clock_.WaitUntil(worker.woken, mutex_, until);
  worker.sleeps_until.reset();
}

// Waits for a chance to pick a batch. False if none is in view: it has then parked, and the engine
// may be gone.
bool Engine::ClaimDevice(Worker& worker, Lease& lease) {
  const MutexLock lock(mutex_);
  DeviceSchedule& schedule = policy_.device(worker.id.device);
  policy_.EndRound(worker.id, clock_.Now());
  schedule.SetIdle(worker.id.number);
  while (true) {
    const TimePoint chance = policy_.NextChance(worker.id, worker.tenant.Contended());
    if (const TimePoint now = clock_.Now(); chance <= now) {
      schedule.Claim(worker.id.number, now);
      return true;
    }
    if (!schedule.Defers(worker.id.number)) worker.tenant.Leave();
    if (chance == kNever) break;
    Sleep(worker, chance);
  }
  worker.sleeps_until = kNever;
  worker.parked = true;
  lease.Release();
  resting_.NotifyAll();
  return false;
}

// Starts the batch that it returns. If that is empty, it has given up the claim.
Batch Engine::PickBatch(Worker& worker) {
  Batch batch;
  SettledRequests refused;
  {
    const MutexLock planning(planning_);
    std::optional<Situation> situation;
    {
      const MutexLock lock(mutex_);
      const TimePoint now = clock_.Now();
      SettleAll(policy_.Expire(now), refused);
      situation = policy_.Observe(worker.id, worker.tenant.Contended(), now);
    }
    const Plan plan = situation ? Decide(*situation) : Plan();
    const MutexLock lock(mutex_);
    Refusals late;
    batch = TakeRows(plan, late);
    if (batch.size() > 0) {
      StartBatch(worker, batch, plan.cores);
    } else {
      policy_.device(worker.id.device).Unclaim();
    }
    SettleAll(late, refused);
  }
  AnswerAll(std::move(refused));
  return batch;
}

Batch Engine::TakeRows(const Plan& plan, Refusals& late) {
  const TimePoint now = clock_.Now();
  Batch batch{.ids = policy_.Take(plan, late)};
  batch.rows.reserve(batch.ids.size());
  for (const RowId id : batch.ids) {
    OpenRequest& request = *open_.at(id.request);
    batch.rows.push_back(&request.demand.rows[id.index]);
    if (request.started) continue;
    request.started = now;
    if (!request.demand.continues) observer_.RequestStarted(now - request.arrived);
  }
  return batch;
}

void Engine::StartBatch(Worker& worker, const Batch& batch, int cores) {
  Tally tally;
  const Row* before = nullptr;
  for (const Row* row : batch.rows)
    tally.Add(row->lengths, row->SharedWith(std::exchange(before, row)));
  policy_.Start(worker.id, tally, cores, clock_.Now());
  if (lanes_[worker.id.device].cores) worker.runner.UseCores(cores);
}

absl::StatusOr<RowOutputs> Engine::Run(Worker& worker, const Batch& batch) {
  const absl::Status started = broken_ ? DeviceLostError("the model has broken down")
                                       : Catching([&] { return worker.runner.Start(batch.rows); });
  if (!lanes_[worker.id.device].cores) {
    const MutexLock lock(mutex_);
    policy_.device(worker.id.device).Staged(worker.id.number, clock_.Now());
    NoteChange();
  }
  ABSL_RETURN_IF_ERROR(started);
  ABSL_ASSIGN_OR_RETURN(RowOutputs outputs, Catching([&] { return worker.runner.Finish(); }));
  if (outputs.rows() == batch.size()) return outputs;
  return absl::InternalError(
      absl::StrCat("the model gave ", outputs.rows(), " results for ", batch.size(), " rows"));
}

// For a batch that has been started. False if it fails in a way that fewer rows might not.
bool Engine::RunAndDeliver(Worker& worker, const Batch& batch, Turn turn) {
  absl::StatusOr<RowOutputs> outputs = Run(worker, batch);
  const BatchFault fault = FaultOf(outputs.status());
  BatchReport report;
  std::vector<SpanId> traced;
  SettledRequests abandoned;
  {
    const MutexLock lock(mutex_);
    report = policy_.Finish(worker.id, OutcomeOf(fault), clock_.Now());
    for (size_t row = 0; row < batch.size(); row += batch.RowsOfRequest(row), ++report.requests) {
      if (const auto& span = open_.at(batch.ids[row].request)->demand.span) traced.push_back(*span);
    }
    turn.End(/*more=*/policy_.waiting().rows > 0 || !outputs.ok());
    if (fault == BatchFault::kDeviceLost) {
      Break(outputs.status(), abandoned);
      outputs = refusal_;
    }
    NoteChange();
  }
  AnswerAll(std::move(abandoned));
  BatchSummary summary{.rows = report.rows};
  if (!traced.empty()) summary.span = observer_.TraceBatch(report, outputs.status().code(), traced);
  if (outputs.ok()) {
    observer_.BatchFinished(report);
  } else {
    observer_.BatchFailed(report.rows, outputs.status());
    if (batch.size() > 1 && fault != BatchFault::kDeviceLost) return false;
    if (fault == BatchFault::kModel) outputs = absl::InternalError(outputs.status().message());
  }
  Deliver(batch, summary, outputs);
  return true;
}

void Engine::Isolate(Worker& worker, const Batch& failed) {
  Bisection search(failed.size());
  while (const std::optional<Bisection::Part> part = search.Next()) {
    const Batch batch = failed.Slice(part->first, part->count);
    {
      const MutexLock lock(mutex_);
      DeviceSchedule& schedule = policy_.device(worker.id.device);
      schedule.AwaitRetry(worker.id.number);
      while (policy_.NextChance(worker.id, /*contended=*/false) == kNever) Sleep(worker, kNever);
      schedule.Claim(worker.id.number, clock_.Now());
    }
    Turn turn = worker.tenant.AwaitTurn();
    {
      const MutexLock lock(mutex_);
      StartBatch(worker, batch, policy_.device(worker.id.device).cores().free);
      NoteChange();
    }
    if (!RunAndDeliver(worker, batch, std::move(turn))) search.Failed(*part);
  }
}

// A request that this batch completes is answered straight from the runner's buffers. The others
// keep a copy, since the next batch overwrites those.
void Engine::Deliver(const Batch& batch, const BatchSummary& summary,
                     const absl::StatusOr<RowOutputs>& outputs) {
  const auto settle = [&](const Share& share, const absl::Status& status)
                          ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                            Refusal over{.request = batch.ids[share.first].request};
                            if (!status.ok()) over = policy_.Withdraw(over.request, status);
                            over.rows += static_cast<int64_t>(share.count);
                            std::unique_ptr<OpenRequest> settled = Settle(over);
                            if (!status.ok()) NoteChange();
                            return settled;
                          };
  std::vector<Share> shares = SharesOf(batch);
  {
    const MutexLock lock(mutex_);
    for (Share& share : shares) {
      OpenRequest& request = *open_.at(batch.ids[share.first].request);
      request.last_batch = summary;
      if (outputs.ok() && std::cmp_greater(request.unsettled_rows, share.count)) {
        share.unfinished = &request;
      } else {
        share.settled = settle(share, outputs.status());
      }
    }
  }
  for (Share& share : shares) {
    const std::span<const RowId> ids = std::span(batch.ids).subspan(share.first, share.count);
    if (share.settled) {
      std::move(*share.settled).Answer(ids, outputs.ok() ? &*outputs : nullptr, share.first);
    }
    if (share.unfinished == nullptr) continue;
    const absl::Status kept = Catching([&] {
      for (size_t i = 0; i < ids.size(); ++i) {
        share.unfinished->Keep(ids[i].index, (*outputs)[share.first + i]);
      }
      return absl::OkStatus();
    });
    {
      const MutexLock lock(mutex_);
      share.settled = settle(share, kept);
    }
    if (share.settled) std::move(*share.settled).Answer();
  }
}

}  // namespace lengthwise
