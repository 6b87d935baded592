#include "bench/simulator/simulation.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/engine/queue.h"

namespace lengthwise::simulator {
namespace {

// It keeps its books in the engine's own Queue. Only the threads are missing.
class Simulation {
 public:
  Simulation(const Scenario& scenario, double rate)
      : scenario_(scenario), scheduler_(MakeScheduler()) {
    client::Random lengths(scenario.seed, client::Random::Purpose::kLengths);
    client::Random gaps(scenario.seed, client::Random::Purpose::kArrivals);
    for (int64_t i = 0; i < scenario.arrivals; ++i) {
      outcome_.seconds += gaps.Exponential() / rate;
      outcome_.requests.push_back({.length = client::DrawLength(scenario.workload, lengths)});
      rows_.push_back({.lengths = {outcome_.requests.back().length}});
      arrivals_.emplace_back(FromSeconds(outcome_.seconds));
    }
  }

  // Stops early once `hopeless` rows are waiting.
  Outcome Run(int64_t hopeless) && {
    TimePoint now;
    while ((next_ < rows_.size() || queue_.rows() > 0) && queue_.rows() < hopeless) {
      if (queue_.rows() == 0) now = std::max(now, arrivals_[next_]);
      while (next_ < rows_.size() && arrivals_[next_] <= now) Admit();
      queue_.FailExpired(now);
      if (queue_.rows() == 0) continue;
      const Plan plan = scheduler_.Decide(queue_.Rows(), now);
      if (plan.run_now.empty()) {
        now = std::min(plan.ask_again_at, next_ < rows_.size() ? arrivals_[next_] : kNever);
        continue;
      }
      RunBatch(queue_.Take(plan.run_now), now);
      now = std::max(now, free_at_ - scenario_.lead);
    }
    return std::move(outcome_);
  }

 private:
  Scheduler MakeScheduler() {
    Pricing pricing = scenario_.table->Limits();
    pricing.max_rows = std::min(pricing.max_rows, scenario_.batching.max_rows);
    pricing.max_elements = std::min(pricing.max_elements,
                                    scenario_.batching.max_elements.value_or(pricing.max_elements));
    pricing.costs = scenario_.table;
    if (scenario_.learns) pricing.costs = learned_;
    for (const Work& work : scenario_.table->CalibrationShapes())
      learned_->Calibrate(work, scenario_.table->Seconds(work));
    const Signature signature =
        *Signature::Create({.inputs = {{.name = "x", .shape = "(b, l_tok)"}}});
    return lengthwise::MakeScheduler(scenario_.batching, signature, std::move(pricing),
                                     Mixing::kPadded, /*cpu_workers=*/scenario_.on_cpu ? 1 : 0);
  }

  void Admit() {
    const TimePoint arrived = arrivals_[next_];
    const std::span<const Row> row(&rows_[next_++], 1);
    queue_.FailExpired(arrived);
    if (scenario_.deadline && !Scheduler::CanMeet(*scenario_.deadline, queue_.seconds())) return;
    queue_.Add(
        {.rows = row, .deadline = scenario_.deadline ? arrived + *scenario_.deadline : kNever},
        arrived, scheduler_.pricing());
  }

  void RunBatch(const Batch& batch, TimePoint now) {
    Tally tally;
    for (const Row* row : batch.rows) tally.Add(row->lengths);
    const Work work = scheduler_.pricing().WorkOf(tally);
    const double seconds = scenario_.table->Seconds(work);
    free_at_ = std::max(free_at_, now) + FromSeconds(seconds);
    if (scenario_.learns) learned_->Observe(work, seconds);
    for (size_t i = 0; i < batch.size(); ++i) {
      Call& call = *batch.calls[i];
      if (free_at_ <= call.job.deadline)
        outcome_.requests[batch.rows[i] - rows_.data()].latency = free_at_ - call.arrived;
      queue_.Settle(call, 1, absl::OkStatus());
    }
  }

  const Scenario& scenario_;
  const std::shared_ptr<LearnedCostModel> learned_ = std::make_shared<LearnedCostModel>();
  const Scheduler scheduler_;
  std::vector<Row> rows_;
  std::vector<TimePoint> arrivals_;
  size_t next_ = 0;
  Queue queue_;
  TimePoint free_at_;
  Outcome outcome_;
};

}  // namespace

Duration Outcome::Percentile(double share) const {
  std::vector<Duration> latencies;
  latencies.reserve(requests.size());
  for (const Request& request : requests)
    latencies.push_back(request.latency.value_or(Duration::max()));
  const auto rank = latencies.begin() +
                    std::llround(std::ceil(share * static_cast<double>(latencies.size()))) - 1;
  std::ranges::nth_element(latencies, rank);
  return *rank;
}

double Outcome::AnsweredShare(int64_t shortest, int64_t longest) const {
  double count = 0;
  double answered = 0;
  for (const Request& request : requests) {
    if (request.length < shortest || request.length > longest) continue;
    ++count;
    answered += request.latency ? 1 : 0;
  }
  return answered / count;
}

Outcome Simulate(const Scenario& scenario, double rate) {
  return Simulation(scenario, rate).Run(/*hopeless=*/scenario.arrivals + 1);
}

double Goodput(const Scenario& scenario, Duration limit) {
  const auto meets = [&](double rate) {
    // With this many waiting, over a hundredth of all requests are already late.
    const int64_t hopeless =
        std::llround(2 * rate * ToSeconds(limit)) + scenario.arrivals / 50 + 100;
    return Simulation(scenario, rate).Run(hopeless).Percentile(0.99) <= limit;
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
