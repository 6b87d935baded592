#include "bench/simulator/simulation.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <random>
#include <utility>

#include "core/scheduling/bisection.h"
#include "core/scheduling/fair_queue.h"
#include "core/scheduling/planner.h"
#include "core/scheduling/policy.h"

namespace lengthwise::simulator {
namespace {

PolicySpec MakePolicySpec(const Scenario& scenario) {
  const TimeTable& table = *scenario.table;
  const DeviceSpec& device = scenario.device;
  PolicySpec spec{.rules = {.labels = {"l_tok"},
                            .batching = scenario.batching,
                            .cpu_workers = device.cores ? device.workers : 0},
                  .pricing = table.Limits()};
  Pricing& pricing = spec.pricing;
  pricing.max_rows = std::min(pricing.max_rows, scenario.batching.max_rows);
  pricing.max_elements =
      std::min(pricing.max_elements, scenario.batching.max_elements.value_or(pricing.max_elements));
  pricing.costs = scenario.table;
  if (!scenario.learns) return spec;
  LearnedCostModel& costs = spec.learned_costs.emplace();
  for (const Work& work : table.CalibrationShapes()) costs.Calibrate(work, table.Seconds(work));
  return spec;
}

// Does what an Engine does, with each of its threads as a state.
class Tenant {
 public:
  Tenant(const Scenario& scenario, double rate, FairQueue& turns)
      : scenario_(scenario),
        limits_(scenario.table->Limits()),
        turns_(turns),
        policy_(MakePolicySpec(scenario), {&scenario.device, 1}),
        workers_(scenario.device.workers),
        bulk_lengths_(scenario.seed + 1, client::Random::Purpose::kLengths),
        callers_(scenario.seed),
        open_bulk_(scenario.bulk ? scenario.bulk->requests : 0) {
    client::Random lengths(scenario.seed, client::Random::Purpose::kLengths);
    client::Random gaps(scenario.seed, client::Random::Purpose::kArrivals);
    double seconds = 0;
    for (int64_t i = 1; i <= scenario.arrivals; ++i) {
      const bool urgent =
          std::fmod(static_cast<double>(i) * scenario.urgent_share, 1) < scenario.urgent_share;
      outcome_.requests.push_back(
          {.length = client::DrawLength(scenario.workload, lengths),
           .priority = urgent ? kHighestPriority : kDefaultPriority,
           .arrived = TimePoint(FromSeconds(seconds += gaps.Exponential() / rate))});
      rows_.push_back({.lengths = {outcome_.requests.back().length}});
    }
    for (int number = 0; number < std::ssize(workers_); ++number) schedule().SetIdle(number);
    turns_.Open(account_);
  }

  // Does all that can happen at `now`. Returns whether a worker moved on, which may let others.
  bool Step(TimePoint now) {
    policy_.Expire(now);
    while (NextArrival() <= now) Admit(now);
    if (NextArrival() != kNever) RenewBulk(now);
    bool moved = false;
    for (int number = 0; number < std::ssize(workers_); ++number) {
      moved |= Step({.number = number}, now);
    }
    const auto seeks_turn = [](const Worker& worker) { return worker.state == State::kAwaitsTurn; };
    if (!moved && std::ranges::none_of(workers_, seeks_turn)) moved = FairQueue::Leave(account_);
    return moved;
  }

  TimePoint NextEvent(TimePoint now) const {
    TimePoint next = std::min(NextArrival(), policy_.NextDeadline());
    for (int number = 0; number < std::ssize(workers_); ++number) {
      const Worker& worker = workers_[number];
      if (worker.state == State::kRunning) next = std::min(next, worker.ends);
      if (worker.state == State::kIdle) next = std::min(next, NextChance({.number = number}, now));
    }
    return next;
  }

  int64_t waiting_rows() const { return policy_.waiting().rows; }
  Outcome& outcome() { return outcome_; }

 private:
  enum class State : uint8_t { kIdle, kAwaitsTurn, kRunning };

  struct Worker {
    State state = State::kIdle;
    std::vector<RowId> batch;
    std::optional<Bisection> search;  // Once the batch has failed.
    Bisection::Part part;             // Of the batch, that runs.
    TimePoint ends;
    bool out_of_memory = false;
  };

  // Its id is its place in `open_bulk_`, counted from the last of the other requests.
  struct BulkRequest {
    std::vector<Row> rows;
    size_t unanswered = 0;
  };

  DeviceSchedule& schedule() { return policy_.device(0); }

  TimePoint NextArrival() const {
    return next_ < rows_.size() ? outcome_.requests[next_].arrived : kNever;
  }

  TimePoint NextChance(WorkerId id, TimePoint now) const {
    return policy_.NextChance(id, turns_.Contended(account_, now));
  }

  void Admit(TimePoint now) {
    const Demand demand{.rows = {&rows_[next_], 1},
                        .deadline = scenario_.deadline ? now + *scenario_.deadline : kNever,
                        .priority = outcome_.requests[next_].priority,
                        .caller = callers_() % scenario_.callers};
    Refusals shed;
    policy_.Admit(next_++, demand, 1.0 / (1 + turns_.Rivals(account_)), now, shed).IgnoreError();
  }

  void RenewBulk(TimePoint now) {
    for (size_t place = 0; place < open_bulk_.size(); ++place) {
      auto& [rows, unanswered] = open_bulk_[place];
      if (unanswered > 0) continue;
      const Bulk bulk = scenario_.bulk.value_or(Bulk());
      rows.resize(bulk.rows);
      for (Row& row : rows) row.lengths = {client::DrawLength(bulk.workload, bulk_lengths_)};
      const Demand demand{
          .rows = rows, .caller = bulk.callers == 0 ? 0 : scenario_.callers + place % bulk.callers};
      Refusals shed;
      if (policy_.Admit(rows_.size() + place, demand, 1, now, shed).ok()) unanswered = rows.size();
    }
  }

  const Lengths& LengthsOf(RowId row) const {
    return row.request < rows_.size()
               ? rows_[row.request].lengths
               : open_bulk_[row.request - rows_.size()].rows[row.index].lengths;
  }

  bool Step(WorkerId id, TimePoint now) {
    Worker& worker = workers_[id.number];
    if (worker.state == State::kRunning) {
      if (worker.ends > now) return false;
      Finish(id, now);
    } else if (worker.state == State::kAwaitsTurn) {
      if (!turns_.TryBegin(account_, now)) return false;
      worker.search ? Start(id, schedule().cores().free, now) : Pick(id, now);
    } else {
      if (NextChance(id, now) > now) return false;
      schedule().Claim(id.number, now);
      turns_.Ask(account_);
      worker.state = State::kAwaitsTurn;
    }
    return true;
  }

  void Pick(WorkerId id, TimePoint now) {
    Worker& worker = workers_[id.number];
    const std::optional<Situation> situation =
        policy_.Observe(id, turns_.Contended(account_, now), now);
    const Plan plan = situation ? Decide(*situation) : Plan();
    Refusals late;
    worker = {.batch = policy_.Take(plan, late)};
    worker.part = {.first = 0, .count = worker.batch.size()};
    if (!worker.batch.empty()) return Start(id, plan.cores, now);
    schedule().Unclaim();
    turns_.End(account_, /*more=*/true, now);
  }

  void Start(WorkerId id, int cores, TimePoint now) {
    Worker& worker = workers_[id.number];
    Tally tally;
    for (const RowId row : PartOf(worker)) tally.Add(LengthsOf(row));
    policy_.Start(id, tally, cores, now);
    schedule().Staged(id.number, now);

    const Work work = limits_.WorkOf(tally);
    worker.out_of_memory = scenario_.memory && limits_.Elements(work) > scenario_.memory(now);
    const double seconds = scenario_.table->Seconds(work) * schedule().cores().all / cores *
                           (scenario_.slowdown ? scenario_.slowdown(now) : 1);
    free_at_ = (schedule().side_by_side() ? now : std::max(free_at_, now)) + FromSeconds(seconds);
    worker.ends = free_at_;
    outcome_.longest_batch = std::max(outcome_.longest_batch, FromSeconds(seconds));
    worker.state = State::kRunning;
  }

  void Finish(WorkerId id, TimePoint now) {
    Worker& worker = workers_[id.number];
    const bool failed = worker.out_of_memory;
    policy_.Finish(id, failed ? BatchOutcome::kOutOfMemory : BatchOutcome::kSucceeded, now);
    turns_.End(account_, /*more=*/waiting_rows() > 0 || failed, now);
    ++outcome_.batches;
    outcome_.batches_out_of_memory += failed ? 1 : 0;
    if (!failed) {
      for (const RowId row : PartOf(worker)) Answer(row, now);
    } else if (worker.part.count > 1) {
      worker.search ? worker.search->Failed(worker.part)
                    : static_cast<void>(worker.search.emplace(worker.batch.size()));
    }
    if (const auto part = worker.search ? worker.search->Next() : std::nullopt) {
      worker.part = *part;
      worker.state = State::kIdle;
      return schedule().AwaitRetry(id.number);
    }
    worker = {};
    policy_.EndRound(id, now);
    schedule().SetIdle(id.number);
  }

  void Answer(RowId row, TimePoint now) {
    if (row.request >= rows_.size()) {
      --open_bulk_[row.request - rows_.size()].unanswered;
      if (NextArrival() != kNever) outcome_.bulk_cells += LengthsOf(row).front();
      return;
    }
    Outcome::Request& request = outcome_.requests[row.request];
    const Duration latency = now - request.arrived;
    if (latency <= scenario_.deadline.value_or(latency)) request.latency = latency;
  }

  static std::span<const RowId> PartOf(const Worker& worker) {
    return std::span(worker.batch).subspan(worker.part.first, worker.part.count);
  }

  const Scenario& scenario_;
  const Pricing limits_;
  FairQueue& turns_;
  FairQueue::Account account_;
  Policy policy_;
  std::vector<Worker> workers_;
  client::Random bulk_lengths_;
  std::minstd_rand callers_;
  std::vector<BulkRequest> open_bulk_;
  std::vector<Row> rows_;
  size_t next_ = 0;
  TimePoint free_at_;
  Outcome outcome_;
};

// Stops early once `hopeless` rows wait for one model.
std::vector<Outcome> Run(std::span<const Scenario> scenarios, std::span<const double> rates,
                         int64_t hopeless) {
  FairQueue turns(Sharing::kTurns);
  std::deque<Tenant> tenants;
  for (size_t i = 0; i < scenarios.size(); ++i) tenants.emplace_back(scenarios[i], rates[i], turns);
  const auto gives_up = [&](const Tenant& tenant) { return tenant.waiting_rows() >= hopeless; };
  for (TimePoint now; now != kNever && std::ranges::none_of(tenants, gives_up);) {
    bool moved = false;
    for (Tenant& tenant : tenants) moved |= tenant.Step(now);
    if (moved) continue;
    TimePoint next = kNever;
    for (const Tenant& tenant : tenants) next = std::min(next, tenant.NextEvent(now));
    now = next;
  }
  std::vector<Outcome> outcomes;
  outcomes.reserve(tenants.size());
  for (Tenant& tenant : tenants) outcomes.push_back(std::move(tenant.outcome()));
  return outcomes;
}

}  // namespace

Outcome Simulate(const Scenario& scenario, double rate) {
  return Simulate({&scenario, 1}, {&rate, 1}).front();
}

std::vector<Outcome> Simulate(std::span<const Scenario> scenarios, std::span<const double> rates) {
  return Run(scenarios, rates, /*hopeless=*/std::numeric_limits<int64_t>::max());
}

Interference Interfere(Scenario scenario, const Bulk& bulk, double rate) {
  const auto cells_a_second = [](const Outcome& outcome) {
    return static_cast<double>(outcome.bulk_cells) /
           ToSeconds(outcome.requests.back().arrived.time_since_epoch());
  };
  const Outcome quiet = Simulate(scenario, rate);
  scenario.bulk = bulk;
  const Outcome together = Simulate(scenario, rate);
  // Two requests, as far apart as it takes, keep the job running.
  const double seconds = static_cast<double>(std::exchange(scenario.arrivals, 2)) / rate;
  const Outcome alone = Simulate(scenario, 2 / seconds);
  double own_work = 0;
  for (const Outcome::Request& request : quiet.requests)
    own_work += scenario.table->Seconds(Work::OfRow(Lengths{request.length}));
  const double kept = cells_a_second(together) / cells_a_second(alone);
  return {.batches_of_delay = ToSeconds(together.Percentile(0.99) - quiet.Percentile(0.99)) /
                              ToSeconds(alone.longest_batch),
          .bulk_rate = kept,
          .bulk_rate_with_own_work =
              kept + own_work / ToSeconds(quiet.requests.back().arrived.time_since_epoch())};
}

double Goodput(const Scenario& scenario, Duration limit) {
  const auto meets = [&](double rate) {
    // With this many waiting, over a hundredth of all requests are already late.
    const int64_t hopeless =
        std::llround(2 * rate * ToSeconds(limit)) + scenario.arrivals / 50 + 100;
    return Run({&scenario, 1}, {&rate, 1}, hopeless).front().Percentile(0.99) <= limit;
  };
  double low = 0.1;
  double high = 1e6;
  if (!meets(low)) return 0;
  while (high > 1.005 * low) {
    const double middle = std::sqrt(low * high);
    (meets(middle) ? low : high) = middle;
  }
  return low;
}

}  // namespace lengthwise::simulator
