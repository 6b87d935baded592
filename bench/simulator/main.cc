// simulate TABLE.csv: the goodput of each Grouper on each workload, and what overload and a bulk
// job do.
#include <array>
#include <iostream>
#include <string>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_format.h"

#include "bench/simulator/simulation.h"

// NOLINTBEGIN(readability-identifier-naming)
ABSL_FLAG(double, limit_ms, 20, "The p99 latency that goodput has to keep");
ABSL_FLAG(double, overhead_ms, 0.05, "Added to the table's time for each batch");
ABSL_FLAG(double, lead_ms, 0.2, "How long before a batch ends the next is picked");
ABSL_FLAG(bool, cpu, false, "The table is of one CPU core, not of a GPU");
ABSL_FLAG(int64_t, arrivals, 20'000, "Requests in each run");
ABSL_FLAG(int64_t, callers, 1, "The connections that they are spread over");
ABSL_FLAG(uint64_t, seed, 0, "Fixes the lengths and the arrival times");
// NOLINTEND(readability-identifier-naming)

namespace lengthwise::simulator {
namespace {

using client::Workload;

constexpr std::array kWorkloads = {Workload::kText, Workload::kSkewed, Workload::kUniform};
constexpr int64_t kLongRequest = 448;
constexpr int64_t kLongestRequest = 512;

using Rates = std::array<double, kWorkloads.size()>;

// Prints a row with, for each workload, the goodput of whichever of `choices` is best there.
Rates PrintBest(const std::string& name, Scenario scenario,
                const std::vector<BatchingSpec>& choices, Duration limit) {
  Rates best = {};
  for (size_t i = 0; i < best.size(); ++i) {
    scenario.workload = kWorkloads[i];
    for (const BatchingSpec& batching : choices) {
      scenario.batching = batching;
      best[i] = std::max(best[i], Goodput(scenario, limit));
    }
  }
  std::cout << absl::StrFormat("| %s | %.0f | %.0f | %.0f |\n", name, best[0], best[1], best[2])
            << std::flush;
  return best;
}

void PrintOverload(Scenario scenario, const Rates& goodput, Duration limit, int times) {
  scenario.deadline = limit * 5 / 2;
  scenario.arrivals *= times;
  std::string in_time =
      absl::StrFormat("| %d times goodput: answered in time, over goodput |", times);
  std::string fairness =
      absl::StrFormat("| %d times goodput: share answered of the longest; of the rest |", times);
  std::string urgent = absl::StrFormat(
      "| %d times goodput, a tenth of it priority 1: share answered of that |", times);
  for (size_t i = 0; i < goodput.size(); ++i) {
    scenario.workload = kWorkloads[i];
    const Outcome outcome = Simulate(scenario, times * goodput[i]);
    absl::StrAppendFormat(&in_time, " %.0f%% |",
                          100 * times * outcome.AnsweredShare(0, kLongestRequest));
    absl::StrAppendFormat(&fairness, " %.0f%%; %.0f%% |",
                          100 * outcome.AnsweredShare(kLongRequest, kLongestRequest),
                          100 * outcome.AnsweredShare(0, kLongRequest - 1));
    Scenario mixed = scenario;
    mixed.urgent_share = 0.1;
    const auto is_urgent = [](const Outcome::Request& request) {
      return request.priority == kHighestPriority;
    };
    absl::StrAppendFormat(&urgent, " %.1f%% |",
                          100 * Simulate(mixed, times * goodput[i]).AnsweredShare(is_urgent));
  }
  std::cout << in_time << '\n' << fairness << '\n' << urgent << '\n';
}

// Short queries take a twentieth of the device's time.
void PrintBulk(Scenario scenario) {
  scenario.workload = Workload::kSkewed;
  scenario.arrivals /= 10;
  const double rate = 0.05 / scenario.table->Seconds(Work::OfRow(Lengths{32}));
  const std::array<std::pair<std::string_view, Bulk>, 4> jobs = {
      {{"two requests of 2,048", {.rows = 2048, .requests = 2}},
       {"64 calls of 32 on one connection", {.rows = 32, .requests = 64}},
       {"eight connections with 256 each", {.rows = 256, .requests = 8, .callers = 8}},
       {"eight calls of 256 on the queries' connection",
        {.rows = 256, .requests = 8, .callers = 0}}}};
  for (auto [name, bulk] : jobs) {
    std::cout << "| Beside " << name
              << ": batches added to a query's p99; the job's rate; with the queries' work |";
    for (const Workload workload : kWorkloads) {
      bulk.workload = workload;
      const auto [delay, kept, with_own_work] = Interfere(scenario, bulk, rate);
      std::cout << absl::StrFormat(" %.1f; %.0f%%; %.0f%% |", delay, 100 * kept,
                                   100 * with_own_work);
    }
    std::cout << '\n';
  }
}

void Compare(const Scenario& scenario, Duration limit) {
  std::vector<BatchingSpec> fifo;
  for (const int64_t rows : {4, 8, 16, 32, 64, 256})
    fifo.push_back({.grouper = GrouperKind::kFifo, .max_rows = rows});
  std::vector<BatchingSpec> thresholds;
  for (const std::vector<int64_t>& edges :
       {std::vector<int64_t>{16}, {32, 64, 128, 256}, {16, 32, 64, 96, 128, 192, 256, 384}}) {
    thresholds.push_back({.grouper = GrouperKind::kThresholds, .thresholds = {{"l_tok", edges}}});
  }
  std::cout << "| Requests/s | text | skewed | uniform |\n|---|---|---|---|\n";
  PrintBest("One by one", scenario, {{.grouper = GrouperKind::kFifo, .max_rows = 1}}, limit);
  PrintBest("FIFO, best row limit", scenario, fifo, limit);
  PrintBest("Thresholds, best of three sets", scenario, thresholds, limit);
  const Rates goodput = PrintBest("Adaptive, learning its costs", scenario, {{}}, limit);
  Scenario told = scenario;
  told.learns = false;
  PrintBest("Adaptive, told the table", told, {{}}, limit);
  if (std::ranges::min(goodput) == 0) return;
  for (const int times : {2, 5}) PrintOverload(scenario, goodput, limit, times);
  PrintBulk(scenario);
}

}  // namespace
}  // namespace lengthwise::simulator

int main(int argc, char** argv) {
  namespace simulator = lengthwise::simulator;
  const std::vector<char*> files = absl::ParseCommandLine(argc, argv);
  if (files.size() != 2 || absl::GetFlag(FLAGS_arrivals) < 10 || absl::GetFlag(FLAGS_callers) < 1) {
    std::cerr << "Usage: simulate TABLE.csv [--limit_ms 20] [--overhead_ms 0.05] [--lead_ms 0.2] "
                 "[--cpu] [--arrivals 20000] [--callers 1] [--seed 0]\n";
    return 2;
  }
  const auto table = simulator::TimeTable::Read(files[1], absl::GetFlag(FLAGS_overhead_ms) / 1e3);
  if (!table.ok()) {
    std::cerr << "simulate: " << table.status().message() << '\n';
    return 1;
  }
  lengthwise::DeviceSpec device = simulator::Scenario().device;
  device.lead = lengthwise::FromSeconds(absl::GetFlag(FLAGS_lead_ms) / 1e3);
  if (absl::GetFlag(FLAGS_cpu)) device = {.workers = 1, .cores = 1};
  simulator::Compare({.table = *table,
                      .device = device,
                      .arrivals = absl::GetFlag(FLAGS_arrivals),
                      .callers = absl::GetFlag(FLAGS_callers),
                      .seed = absl::GetFlag(FLAGS_seed)},
                     lengthwise::FromSeconds(absl::GetFlag(FLAGS_limit_ms) / 1e3));
  return 0;
}
