#include "core/scheduling/policy.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"

namespace lengthwise {
namespace {

// A plan looks at as many rows as fill this many batches. More would group them a little better,
// and make each decision slower.
constexpr int64_t kBatchesInSight = 8;
constexpr int64_t kLeastRowsInSight = 64;
constexpr int64_t kLeastRowsInSightWhileHolding = 1024;

// On a CPU a plan takes its time from the batches. Each row in sight costs under a microsecond, so
// after a batch that was quick, the next plan gets one row for each so many of that batch's
// seconds.
constexpr double kBatchSecondsPerRowInSight = 4e-6;

}  // namespace

Policy::Policy(PolicySpec spec, std::span<const DeviceSpec> devices)
    : spec_(std::move(spec)),
      max_wait_(spec_.rules.batching.max_wait),
      batch_limit_(spec_.pricing.max_elements),
      devices_at_hand_(static_cast<double>(devices.size())) {
  if (spec_.rules.mixing == Mixing::kAlone) spec_.pricing.max_rows = 1;
  if (spec_.learned_costs) spec_.pricing.costs = spec_.learned_costs->Snapshot();
  for (const DeviceSpec& device : devices) {
    devices_.push_back({DeviceSchedule(device), std::vector<Round>(device.workers)});
  }
}

absl::Status Policy::Admit(RequestId request, const Demand& demand, double devices, TimePoint now,
                           Refusals& shed) {
  const Pricing& pricing = spec_.pricing;
  absl::InlinedVector<double, 8> costs;
  double cost = 0;
  for (const Row& row : demand.rows) {
    if (pricing.Elements(Work::OfRow(row.lengths)) > static_cast<double>(pricing.max_elements)) {
      return absl::ResourceExhaustedError(
          absl::StrFormat("a row of lengths %s can never fit a batch, whose max_elements is %d",
                          FormatDims(row.lengths), pricing.max_elements));
    }
    const double own = 1 - static_cast<double>(row.shared) / CellsOf(row.lengths);
    cost += costs.emplace_back(own * pricing.BestSecondsPerRow(row.lengths) /
                               pricing.costs->slowdown());
  }
  if (!demand.continues) {
    cost += cost * static_cast<double>(demand.later_rows) / static_cast<double>(costs.size());
    if (demand.deadline != kNever) ABSL_RETURN_IF_ERROR(CheckDeadline(demand, cost, devices, now));
    ABSL_RETURN_IF_ERROR(MakeRoom(demand, shed));
  }
  backlog_.Add(request, demand, costs, now);
  held_until_ = {};
  plan_is_stale_ = true;
  return absl::OkStatus();
}

bool Policy::WantsSlices() const {
  const Totals all = backlog_.All();
  return 4 * all.rows < 3 * spec_.rules.batching.max_queue && all.bytes < spec_.max_queue_bytes;
}

// Each waiting row counts at its best time, so this errs on the short side.
double Policy::SecondsAhead(int priority, double devices, TimePoint now) const {
  double seconds = backlog_.UpTo(priority).cost * spec_.pricing.costs->slowdown();
  for (const Device& device : devices_) seconds += device.schedule.SecondsLeft(now);
  return seconds / devices;
}

absl::Status Policy::CheckDeadline(const Demand& demand, double cost, double devices,
                                   TimePoint now) {
  if (demand.deadline <= now) return absl::DeadlineExceededError("the deadline has already passed");
  const Duration budget = demand.deadline - now;
  const CostModel& costs = *spec_.pricing.costs;
  const double queued = SecondsAhead(demand.priority, devices, now);
  const Line& line = backlog_.LineOf(demand);
  const double passed = line.totals().cost - line.CostAhead(demand, cost);
  const double ahead = queued - passed * costs.slowdown() / devices;
  StandingQueue& standing = standing_[demand.priority - kHighestPriority];
  standing.Note(queued, now);
  devices_at_hand_ = devices;

  // Refusing teaches the cost model nothing, so an idle device puts its predictions to the test.
  const auto idle = [](const Device& device) { return device.schedule.running() == 0; };
  if (backlog_.empty() && std::ranges::any_of(devices_, idle)) return absl::OkStatus();

  double own = cost * costs.slowdown() / devices;
  for (const Row& row : demand.rows) own = std::max(own, costs.Seconds(Work::OfRow(row.lengths)));
  if (ahead + own > ToSeconds(budget)) {
    if (ahead > own) NoteShedding(demand.priority, budget, now);
    return absl::DeadlineExceededError(
        absl::StrFormat("the deadline, in %.1f ms, is out of reach: %.1f ms of work is ahead and "
                        "this takes %.1f ms",
                        1e3 * ToSeconds(budget), 1e3 * ahead, 1e3 * own));
  }
  // A queue as long as the deadline would leave no slack to form good batches, and would fail the
  // long rows first.
  if (ahead <= ToSeconds(budget) / 2 || !standing.Stands(budget, now)) return absl::OkStatus();
  NoteShedding(demand.priority, budget, now);
  return absl::DeadlineExceededError(absl::StrFormat(
      "the model is overloaded, and takes no request with over half of its time queued ahead of "
      "it: the deadline is in %.1f ms, and %.1f ms of work is ahead",
      1e3 * ToSeconds(budget), 1e3 * ahead));
}

void Policy::NoteShedding(int priority, Duration budget, TimePoint now) {
  if (shedding_ && now < shedding_->until && shedding_->priority < priority) return;
  shedding_ = {.priority = priority, .until = now + budget};
}

absl::Status Policy::MakeRoom(const Demand& demand, Refusals& shed) {
  const auto fits_behind = [&](const Totals& others) {
    return others.rows == 0 ||
           (others.rows + std::ssize(demand.rows) <= spec_.rules.batching.max_queue &&
            others.bytes + demand.bytes <= spec_.max_queue_bytes);
  };
  if (const Totals ahead = backlog_.UpTo(demand.priority); !fits_behind(ahead)) {
    // A caller that has filled the queue keeps what it has, but shuts nobody out.
    const Totals own = backlog_.LineOf(demand).TotalsOf(demand.caller);
    const int64_t callers = ahead.callers + 1 - own.callers;
    if (own.rows + std::ssize(demand.rows) <= spec_.rules.batching.max_queue / callers &&
        own.bytes + demand.bytes <= spec_.max_queue_bytes / callers) {
      return absl::OkStatus();
    }
    return absl::UnavailableError(
        absl::StrFormat("the queue is full, with %d rows in %d bytes; retry later or elsewhere",
                        backlog_.All().rows, backlog_.All().bytes));
  }
  while (!fits_behind(backlog_.All())) {
    shed.push_back(Withdraw(
        backlog_.Last(),
        absl::UnavailableError("the queue is full, and a more urgent request took this one's "
                               "place; retry later or elsewhere")));
  }
  return absl::OkStatus();
}

Refusal Policy::Withdraw(RequestId request, absl::Status why) {
  return {.request = request, .rows = backlog_.Drop(request), .why = std::move(why)};
}

Refusals Policy::WithdrawAll(const absl::Status& why) {
  Refusals all;
  while (!backlog_.empty()) all.push_back(Withdraw(backlog_.Last(), why));
  return all;
}

Refusals Policy::Expire(TimePoint now) {
  Refusals expired;
  while (const std::optional<RequestId> request = backlog_.Expired(now)) {
    expired.push_back(Withdraw(
        *request, absl::DeadlineExceededError("the deadline passed while the request was queued")));
  }
  return expired;
}

void Policy::StopHolding() {
  max_wait_ = Duration::zero();
  held_until_ = {};
  plan_is_stale_ = true;
}

TimePoint Policy::NextChance(WorkerId worker, bool contended) const {
  const DeviceSchedule& schedule = devices_[worker.device].schedule;
  const TimePoint chance = schedule.NextChance(worker.number, contended);
  if (chance == kNever || schedule.AwaitsRetry(worker.number)) return chance;
  return backlog_.empty() ? kNever : std::max(held_until_, chance);
}

size_t Policy::Horizon() const {
  const int64_t most = kBatchesInSight * spec_.pricing.max_rows;
  if (max_wait_ > Duration::zero()) return std::max(most, kLeastRowsInSightWhileHolding);
  return std::max(std::min(most, rows_worth_seeing_.value_or(most)), kLeastRowsInSight);
}

std::optional<Situation> Policy::Observe(WorkerId worker, bool contended, TimePoint now) {
  const DeviceSchedule& schedule = device(worker.device);
  const Totals waiting = backlog_.All();
  if (waiting.rows == 0) return std::nullopt;
  Situation situation{.rules = &spec_.rules,
                      .now = now,
                      .pricing = spec_.pricing,
                      .max_wait = max_wait_,
                      .front = backlog_.Front(Horizon(), now),
                      .waiting_rows = waiting.rows,
                      .waiting_cells = waiting.cells,
                      .device_free_at = schedule.FreeAt(now),
                      .device_idle = schedule.running() == 0,
                      .cores = schedule.cores(),
                      .contended = contended};
  situation.pricing.max_elements = batch_limit_.At(now);
  if (shedding_ && now < shedding_->until) situation.shed_priority = shedding_->priority;
  plan_is_stale_ = false;
  return situation;
}

std::vector<RowId> Policy::Take(const Plan& plan, Refusals& late) {
  if (plan.ask_again_at != kNever && !plan_is_stale_) held_until_ = plan.ask_again_at;
  for (const RequestId request : plan.late) {
    Refusal refusal = Withdraw(
        request, absl::DeadlineExceededError("the deadline would pass before its batch could end"));
    if (refusal.rows > 0) late.push_back(std::move(refusal));
  }
  std::vector<RowId> taken;
  taken.reserve(plan.rows.size());
  const Row* first = nullptr;
  for (const RowId id : plan.rows) {
    const Row* const row = backlog_.Find(id);
    if (first == nullptr) first = row;
    // The plan knew the keys only by their hashes.
    if (row == nullptr || row->key != first->key) continue;
    backlog_.Take(taken.emplace_back(id));
  }
  return taken;
}

void Policy::Start(WorkerId worker, const Tally& batch, int cores, TimePoint now) {
  RoundOf(worker).running = batch;
  const Pricing& pricing = spec_.pricing;
  const double seconds = pricing.costs->Seconds(pricing.WorkOf(batch));
  device(worker.device).Start(worker.number, cores, seconds, now);
  rows_worth_seeing_.reset();
  if (spec_.rules.cpu_workers > 0 && !backlog_.empty()) {
    rows_worth_seeing_ = std::max(kBatchesInSight * batch.rows,
                                  static_cast<int64_t>(seconds / kBatchSecondsPerRowInSight));
  }
}

BatchReport Policy::Finish(WorkerId worker, BatchOutcome outcome, TimePoint now) {
  Round& round = RoundOf(worker);
  const auto [compute, share] = device(worker.device).Finish(worker.number, now);
  const Work work = spec_.pricing.WorkOf(round.running);
  const double elements = spec_.pricing.Elements(work);
  if (outcome == BatchOutcome::kSucceeded && spec_.learned_costs) {
    spec_.learned_costs->Observe(work, share * ToSeconds(compute));
    spec_.pricing.costs = spec_.learned_costs->Snapshot();
  } else if (outcome == BatchOutcome::kOutOfMemory && round.running.rows == 1) {
    round.row_ran_out = true;
  } else if (outcome == BatchOutcome::kOutOfMemory) {
    round.too_many_elements = std::min(round.too_many_elements.value_or(elements), elements);
  }
  for (int priority = kHighestPriority; priority <= kLowestPriority; ++priority) {
    standing_[priority - kHighestPriority].Note(SecondsAhead(priority, devices_at_hand_, now), now);
  }
  const double real = spec_.pricing.Elements(round.running.real);
  return {.rows = round.running.rows,
          .real_elements = real,
          .padding_elements = elements - real,
          .compute = compute,
          .shared_elements = work.shared};
}

void Policy::EndRound(WorkerId worker, TimePoint now) {
  Round& round = RoundOf(worker);
  // If one row is to blame, its batches say nothing about how large a batch can be.
  if (round.too_many_elements && !round.row_ran_out) {
    batch_limit_.RanOut(*round.too_many_elements, now);
  }
  round.too_many_elements.reset();
  round.row_ran_out = false;
}

}  // namespace lengthwise
