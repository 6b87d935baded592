// A policy whose costs and time a test controls.
#ifndef LENGTHWISE_TESTS_CORE_SCHEDULING_FIXTURES_H_
#define LENGTHWISE_TESTS_CORE_SCHEDULING_FIXTURES_H_

#include <chrono>
#include <deque>
#include <memory>
#include <vector>

#include "core/scheduling/planner.h"
#include "core/scheduling/policy.h"
#include "tests/core/fixtures.h"

namespace lengthwise {

// In seconds.
struct Prices {
  double each_batch = 0;
  double each_row = 0;
  double each_cell = 0;
};

inline PolicySpec SpecFor(const BatchingSpec& batching, Prices prices, int cpu_workers = 0) {
  struct Costs : CostModel {
    double Seconds(const Work& work) const override {
      return prices.each_batch + prices.each_row * work.rows + prices.each_cell * work.cells;
    }
    Prices prices;
  };
  const auto costs = std::make_shared<Costs>();
  costs->prices = prices;
  return {.rules = {.labels = {"l_n"}, .batching = batching, .cpu_workers = cpu_workers},
          .pricing = {.grid = {.lengths = {{}}},
                      .max_rows = batching.max_rows,
                      .max_elements = batching.max_elements.value_or(1'000'000),
                      .costs = costs}};
}

using RequestIds = std::vector<RequestId>;

// One worker on one device. Requests have one row each, and are numbered from 0 as they are sent.
class PolicyDriver {
 public:
  struct Send {
    int64_t length = 10;
    std::optional<Duration> budget;
    int priority = kDefaultPriority;
    BatchKey key;
    CallerId caller = 0;
  };

  explicit PolicyDriver(PolicySpec spec) : policy(std::move(spec), {{DeviceSpec()}}) {}

  absl::Status Admit(const Send& send) {
    rows_.push_back({.lengths = {send.length}, .key = send.key});
    const Demand demand{.rows = {&rows_.back(), 1},
                        .deadline = send.budget ? now + *send.budget : kNever,
                        .priority = send.priority,
                        .caller = send.caller};
    return policy.Admit(rows_.size() - 1, demand, /*devices=*/1, now, refused);
  }

  // Returns how many got in.
  int AdmitMany(int count, const Send& send) {
    int admitted = 0;
    for (int i = 0; i < count; ++i) admitted += Admit(send).ok() ? 1 : 0;
    return admitted;
  }

  Plan Decide() { return lengthwise::Decide(*policy.Observe({}, contended, now)); }

  // What would run now.
  RequestIds Choice() {
    RequestIds ids;
    for (const RowId row : Decide().rows) ids.push_back(row.request);
    return ids;
  }

  // Starts the next batch, after refusing any rows that are late.
  RequestIds Start() {
    RequestIds ids;
    Tally tally;
    while (ids.empty() && policy.waiting().rows > 0) {
      for (const RowId row : policy.Take(Decide(), refused)) {
        tally.Add(rows_[ids.emplace_back(row.request)].lengths);
      }
    }
    policy.Start({}, tally, /*cores=*/1, now);
    return ids;
  }

  void Finish(Duration took, BatchOutcome outcome = BatchOutcome::kSucceeded) {
    policy.Finish({}, outcome, now += took);
    policy.EndRound({}, now);
  }

  Policy policy;
  TimePoint now = TimePoint(std::chrono::hours(1));
  bool contended = false;
  Refusals refused;

 private:
  std::deque<Row> rows_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_TESTS_CORE_SCHEDULING_FIXTURES_H_
