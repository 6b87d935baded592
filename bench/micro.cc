// Micro-benchmarks: Collate and Split beside a plain copy of the same bytes, and planning a batch.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>

#include "benchmark/benchmark.h"

#include "client/workload.h"
#include "core/grouping/batching.h"
#include "core/padding/collation.h"
#include "core/rows/owned_item.h"
#include "core/scheduling/planner.h"
#include "core/scheduling/policy.h"

namespace lengthwise {
namespace {

// Rows of shape (l, 16) in float32, each of at least `bytes` and up to an eighth more, as a Grouper
// would bring together.
class Workbench {
 public:
  Workbench(int64_t rows, int64_t bytes) {
    client::Random random(0, client::Random::Purpose::kLengths);
    const int64_t least = bytes / (kWidth * DTypeBytes(DType::kFloat32));
    for (int64_t row = 0; row < rows; ++row) {
      const HostTensor x = MakeHostTensor(
          DType::kFloat32, {least + static_cast<int64_t>(random.UpTo(least / 8)), kWidth});
      rows_.push_back(&items_.emplace_back(*OwnedItem::Create(signature_, {{"x", x}})).first_row());
      replies_.push_back(x);
    }
    batch_ =
        MakeHostTensor(DType::kFloat32, DimsOf(Collation(signature_, grid_, rows_).InputForm(0)));
  }

  // From the rows' bytes to the batch, and from the batch to each reply's bytes.
  void CollateAndSplit() {
    Collation collation(signature_, grid_, rows_);
    collation.Collate(0, MutableViewOf(batch_)).IgnoreError();
    const RowOutputs split = *collation.Split({{ViewOf(batch_)}});
    for (size_t row = 0; row < rows_.size(); ++row) {
      const View& cells = split[row][0];
      std::memcpy(replies_[row].bytes.data(), cells.data, cells.DenseBytes());
    }
  }

  // The real bytes alone, there and back, with no padding written.
  void PlainCopy() {
    char* at = batch_.bytes.data();
    for (size_t row = 0; row < rows_.size(); at += replies_[row++].bytes.size()) {
      std::memcpy(at, rows_[row]->inputs[0].data, replies_[row].bytes.size());
    }
    at = batch_.bytes.data();
    for (size_t row = 0; row < rows_.size(); at += replies_[row++].bytes.size()) {
      std::memcpy(replies_[row].bytes.data(), at, replies_[row].bytes.size());
    }
  }

 private:
  static constexpr int64_t kWidth = 16;

  const Signature signature_ =
      *Signature::Create({.inputs = {{.name = "x", .shape = "(b, l_n, 16)"}},
                          .outputs = {{.name = "y", .shape = "(b, l_n, 16)"}}});
  const ShapeGrid grid_ = ShapeGrid::Exact(signature_);
  std::deque<OwnedItem> items_;
  std::vector<const Row*> rows_;
  std::vector<HostTensor> replies_;
  HostTensor batch_;
};

template <typename Function>
double SecondsOf(const Function& function) {
  const TimePoint began = std::chrono::steady_clock::now();
  function();
  benchmark::ClobberMemory();
  return ToSeconds(std::chrono::steady_clock::now() - began);
}

double Median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// The two take turns, so that they meet the same machine.
void CollateAndSplit(benchmark::State& state) {
  Workbench bench(state.range(0), state.range(1));
  std::vector<double> ours;
  std::vector<double> plain;
  while (state.KeepRunning()) {
    ours.push_back(SecondsOf([&] { bench.CollateAndSplit(); }));
    plain.push_back(SecondsOf([&] { bench.PlainCopy(); }));
    state.SetIterationTime(ours.back());
  }
  state.counters["over_plain_copy"] = Median(ours) / Median(plain);
  state.counters["ns_per_row"] = 1e9 * Median(ours) / static_cast<double>(state.range(0));
}
BENCHMARK(CollateAndSplit)
    ->ArgNames({"rows", "row_bytes"})
    ->ArgsProduct({{32, 96, 320}, {4 << 10, 64 << 10}})
    ->Args({2560, 4 << 10})
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);

// One decision of the policy on `text`, with costs like those of BERT-base on a large
// GPU or, on the exact grid, of a small model on a CPU.
void PlanBatch(benchmark::State& state) {
  const bool exact = state.range(1) != 0;
  const Signature signature = *Signature::Create({.inputs = {{.name = "x", .shape = "(b, l_tok)"}},
                                                  .lengths = {{.name = "l_tok", .max = 512}}});
  const auto costs = std::make_shared<LearnedCostModel>();
  for (const int64_t length : {8, 64, 512}) {
    for (const double rows : {1, 16}) {
      const Work work = Work::OfRow({&length, 1}) * rows;
      costs->Calibrate(work, exact ? 3e-3 + 1e-4 * work.cells : 5e-4 + 4e-7 * work.cells);
    }
  }
  const BatchingSpec spec;
  const ShapeGrid grid =
      exact ? ShapeGrid::Exact(signature) : ShapeGrid::Coarse(signature, spec.max_rows);
  const DeviceSpec device;
  Policy policy({.rules = {.labels = {"l_tok"}, .batching = {.max_queue = state.range(0)}},
                 .pricing = MakePricing(spec, signature, grid, costs)},
                {&device, 1});
  client::Random random(0, client::Random::Purpose::kLengths);
  std::vector<Row> rows(state.range(0));
  TimePoint now;
  Refusals none;
  for (RequestId id = 0; id < rows.size(); ++id) {
    rows[id].lengths = {client::DrawLength(client::Workload::kText, random)};
    now += std::chrono::microseconds(30);
    policy.Admit(id, {.rows = {&rows[id], 1}}, /*devices=*/1, now, none).IgnoreError();
  }
  while (state.KeepRunning()) {
    benchmark::DoNotOptimize(Decide(*policy.Observe({}, /*contended=*/false, now)));
  }
}
BENCHMARK(PlanBatch)
    ->ArgNames({"waiting", "exact_grid"})
    ->ArgsProduct({{1000, 10'000}, {0, 1}})
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace lengthwise

BENCHMARK_MAIN();
