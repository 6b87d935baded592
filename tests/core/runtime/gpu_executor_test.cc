// Everything about running on a GPU but CUDA itself, against a simulated stream. With a GPU, the
// same tests also run on the real one.
#include "core/runtime/gpu_executor.h"

#include <random>

#include "core/base/catching.h"
#include "core/grouping/batching.h"
#include "core/model/loading/capture.h"
#include "core/padding/tensors.h"
#include "core/runtime/staged_runner.h"
#include "tests/core/runtime/simulated_stream.h"
#include "tests/core/runtime/tensors.h"

namespace lengthwise {
namespace {

// Masks by multiplying, so any NaN left in the padding would spread.
Tensors Centre(const Tensors& in) {
  return {in[0].sub(in[0].mul(in[1]).sum(1, /*keepdim=*/true).div(in[1].sum(1, /*keepdim=*/true)))};
}

std::string_view ReasonOf(const GraphFacts& graphs) {
  return graphs.shortfall ? graphs.shortfall->reason : "";
}

constexpr int64_t kShapes = 20;  // Rows 1, 2, 3, 4, 6; lengths 8, 16, 24, 30.
constexpr int64_t kLongestRow = 30;
constexpr int64_t kLargestShape = 6 * kLongestRow;

// The parameter says whether to use a real GPU.
class GpuExecutorTest : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam() && GpuCount() == 0) GTEST_SKIP() << "there is no GPU, or LibTorch has no CUDA";
    Open();
  }

  void Open() {
    std::unique_ptr<GpuStream> stream =
        GetParam() ? OpenGpuStream(0) : std::make_unique<SimulatedStream>();
    simulated = dynamic_cast<SimulatedStream*>(stream.get());
    const auto run = [this, on = simulated](const Tensors& in) {
      if (on != nullptr) on->CatchUp();
      return forward(in);
    };
    const Backend backend{.forward = run, .device = stream->device(), .capturable = true};
    executor = std::make_shared<GpuExecutor>(backend, signature_, std::move(stream), pinned);
  }

  // From now on the module needs this much working memory for each cell of a batch.
  void NeedPerCell(int64_t bytes) {
    forward = [this, bytes](const Tensors& in) {
      const int64_t need = bytes * in[0].numel();
      if (simulated != nullptr) simulated->Use(need);
      const at::Tensor scratch =
          at::empty({simulated != nullptr ? 0 : need}, in[0].options().dtype(c10::kByte));
      return Centre(in);
    };
  }

  void ExpectWorking() {
    StagedRunner runner = Runner();
    const Tensors items = {Ramp(3), Ramp(11)};
    const Rows rows = RowsOf(items);
    ASSERT_THAT(runner.Start(rows), IsOk());
    ExpectCentred(runner.Finish(), items);
  }

  absl::StatusOr<GraphFacts> Capture(Duration budget = std::chrono::hours(1)) {
    StagedRunner exact(signature_, ShapeGrid::Exact(signature_), executor);
    Samples samples = Must(Samples::Find(signature_, pricing_, {}, exact));
    SharedDevice device;
    return CaptureGrid(signature_, pricing_, samples, executor, device, budget);
  }

  StagedRunner Runner() const { return {signature_, pricing_.grid, executor}; }

  Rows RowsOf(const Tensors& items) {
    Rows rows;
    for (const at::Tensor& x : items) {
      rows.push_back(
          &items_
               .emplace_back(Must(OwnedItem::Create(signature_, {{"x", ToHostTensor(*ViewOf(x))}})))
               .first_row());
    }
    return rows;
  }

  static void ExpectCentred(const absl::StatusOr<RowOutputs>& outputs, const Tensors& items) {
    ASSERT_THAT(outputs.status(), IsOk());
    for (size_t i = 0; i < items.size(); ++i)
      EXPECT_TRUE(Near(ToTensor((*outputs)[i][0]), items[i].sub(items[i].mean())));
  }

  // NOLINTBEGIN(readability-identifier-naming): the tests' own knobs.
  std::function<Tensors(const Tensors&)> forward = Centre;
  SimulatedStream* simulated = nullptr;
  std::shared_ptr<PinnedBudget> pinned = std::make_shared<PinnedBudget>();
  // NOLINTEND(readability-identifier-naming)

 private:
  const Signature signature_ = Must(Signature::Create(
      {.inputs = {Floats("x", "(b, l_n)"), Derived("mask", Derive::kMask, "(b, l_n)")},
       .outputs = {Floats("y", "(b, l_n)")},
       .lengths = {{.name = "l_n", .max = 30}}}));
  const Pricing pricing_ =
      MakePricing({.max_rows = 6}, signature_, ShapeGrid::Coarse(signature_, 6),
                  std::make_shared<LearnedCostModel>());
  std::deque<OwnedItem> items_;

 protected:
  std::shared_ptr<GpuExecutor> executor;  // NOLINT(readability-identifier-naming)
};

TEST_P(GpuExecutorTest, OverlappingBatchesShareGraphsAndKeepTheirOwnAnswers) {
  const GraphFacts graphs = Must(Capture());
  EXPECT_EQ(graphs.count, kShapes);
  EXPECT_FALSE(graphs.shortfall);
  std::mt19937 random(0);
  std::array runners = {Runner(), Runner()};
  for (int round = 0; round < 40; ++round) {
    std::array<Tensors, 2> items;
    std::array<Rows, 2> rows;
    for (size_t i = 0; i < runners.size(); ++i) {
      items[i].resize(1 + random() % 6);
      for (at::Tensor& x : items[i])
        x = Random({1 + static_cast<int64_t>(random() % 30)}, random());
      rows[i] = RowsOf(items[i]);
      ASSERT_THAT(runners[i].Start(rows[i]), IsOk());
    }
    for (size_t i = 0; i < runners.size(); ++i) ExpectCentred(runners[i].Finish(), items[i]);
  }
}

TEST_P(GpuExecutorTest, NanDoesNotOutliveItsBatch) {
  ASSERT_THAT(Capture(), IsOk());
  StagedRunner runner = Runner();
  const Rows poisoned = RowsOf(Tensors(6, Ramp(8).mul(NAN)));
  ASSERT_THAT(runner.Start(poisoned), IsOk());
  ASSERT_THAT(runner.Finish().status(), IsOk());
  const Tensors items(5, Ramp(3));
  const Rows clean = RowsOf(items);
  ASSERT_THAT(runner.Start(clean), IsOk());
  ExpectCentred(runner.Finish(), items);
}

TEST_P(GpuExecutorTest, AShapeWithNoGraphRunsByOrdinaryLaunches) {
  const GraphFacts graphs = Must(Capture(Duration::zero()));
  EXPECT_EQ(graphs.count, 0);
  EXPECT_EQ(ReasonOf(graphs), "time");
  ExpectWorking();
}

TEST_P(GpuExecutorTest, AllGraphsTakeLittleMoreThanTheLargestAndLeaveNoCache) {
  constexpr int64_t kPerCell = 1 << 20;
  NeedPerCell(kPerCell);
  const GraphFacts graphs = Must(Capture());
  EXPECT_EQ(graphs.count, kShapes);
  EXPECT_GE(graphs.bytes, kPerCell * kLargestShape);
  EXPECT_LE(graphs.bytes, kPerCell * kLargestShape * 3 / 2);
  const int64_t reserved = executor->stream().Memory().reserved;
  executor->stream().EmptyCache();
  EXPECT_EQ(executor->stream().Memory().reserved, reserved);
}

TEST_P(GpuExecutorTest, TheSmallestShapesFollowTheLargestInCaseTimeRunsOut) {
  std::vector<int64_t> cells;
  forward = [&](const Tensors& in) {
    const bool after_largest = executor->graphs() > 0;
    if (after_largest && !std::ranges::count(cells, in[0].numel())) cells.push_back(in[0].numel());
    return Centre(in);
  };
  ASSERT_THAT(Capture(), IsOk());
  std::erase(cells, kLargestShape);  // A simulated replay runs the module.
  EXPECT_THAT(cells, testing::ElementsAre(8, 16, 144, 120, 96, 90, 72, 64, 60, 48, 32, 30, 24));
}

TEST_P(GpuExecutorTest, WithLittleMemoryTheLargerShapesGoWithoutAndStillRun) {
  if (simulated == nullptr) GTEST_SKIP() << "a real GPU has too much";
  NeedPerCell(1);
  struct Case {
    int64_t capacity;
    int64_t largest;
  };
  // In the last, the longest row needs more than a graph does.
  for (const auto [capacity, largest] :
       {Case{2 * kLargestShape - 1, 144}, Case{130, 64}, Case{kLongestRow + 17, 16}}) {
    Open();
    simulated->set_capacity(capacity);
    const GraphFacts graphs = Must(Capture());
    EXPECT_EQ(graphs.bytes, largest);
    EXPECT_EQ(ReasonOf(graphs), "memory");
    StagedRunner runner = Runner();
    const Tensors longest = {Ramp(kLongestRow)};
    const Rows rows = RowsOf(longest);
    ASSERT_THAT(runner.Start(rows), IsOk());
    ExpectCentred(runner.Finish(), longest);
  }
}

TEST_P(GpuExecutorTest, MemoryThatGoesDuringACaptureCostsOnlyTheLargerShapes) {
  if (simulated == nullptr) GTEST_SKIP() << "a real GPU has too much";
  forward = [this](const Tensors& in) {
    if (executor->graphs() == 3) simulated->set_capacity(kLargestShape);
    simulated->Use(in[0].numel());
    return Centre(in);
  };
  const GraphFacts graphs = Must(Capture());
  EXPECT_EQ(graphs.bytes, kLargestShape / 2);
  EXPECT_EQ(ReasonOf(graphs), "memory");
  ExpectWorking();
}

TEST_P(GpuExecutorTest, GraphsShareTheirOutputs) {
  if (simulated == nullptr) GTEST_SKIP() << "only the simulation tells where a replay writes";
  ASSERT_THAT(Capture(), IsOk());
  EXPECT_EQ(simulated->replay_targets().size(), 1);
}

TEST_P(GpuExecutorTest, PinnedMemoryIsCountedBoundedAndGivenBack) {
  ASSERT_THAT(Capture(), IsOk());
  EXPECT_EQ(pinned->used(), 0);
  constexpr int64_t kTensorBytes = sizeof(float) * 2 * 16;
  for (const int64_t tensors : {3, 1, 0}) {  // There are two inputs and one output.
    pinned = std::make_shared<PinnedBudget>(tensors * kTensorBytes);
    Open();
    {
      StagedRunner runner = Runner();
      const Tensors items = {Ramp(3), Ramp(11)};
      const Rows rows = RowsOf(items);
      ASSERT_THAT(runner.Start(rows), IsOk());
      ExpectCentred(runner.Finish(), items);
      EXPECT_EQ(pinned->used(), tensors * kTensorBytes);
    }
    EXPECT_EQ(pinned->used(), 0);
  }
}

TEST_P(GpuExecutorTest, AnOutputWithOtherStridesArrivesInOrder) {
  forward = [](const Tensors& in) -> Tensors { return {Centre(in)[0].t().contiguous().t()}; };
  ExpectWorking();
  ASSERT_THAT(Capture(), IsOk());
  ExpectWorking();
}

TEST_P(GpuExecutorTest, AFailedCaptureLeavesNoGraphsAndAWorkingDevice) {
  forward = [](const Tensors& in) {
    TORCH_CHECK(in[0].size(0) != 3, "cannot be captured");
    return Centre(in);
  };
  EXPECT_THAT(Capture().status(), Fails(absl::StatusCode::kInternal, "cannot be captured"));
  EXPECT_EQ(executor->graphs(), 0);
  ExpectWorking();
  forward = Centre;
  EXPECT_THAT(Capture(), IsOk());
  ExpectWorking();
}

TEST_P(GpuExecutorTest, AModuleThatReadsAValueIsFoundBeforeItBreaksACapture) {
  if (!GetParam()) GTEST_SKIP() << "only CUDA tells when the host waits";
  forward = [](const Tensors& in) {
    in[1].sum().item<float>();
    return Centre(in);
  };
  EXPECT_THAT(Capture().status(), Fails(absl::StatusCode::kInternal, "waits for the GPU"));
  EXPECT_NO_THROW(at::empty({4}, c10::kCUDA).uniform_());
  ExpectWorking();
}

TEST_P(GpuExecutorTest, GraphsOutliveOtherModelsThatComeAndGo) {
  // A product, so that the graphs use cuBLAS's workspace.
  forward = [](const Tensors& in) {
    const at::Tensor identity = in[0].new_ones({in[0].size(1)}).diag();
    return Centre({in[0].mm(identity), in[1]});
  };
  ASSERT_THAT(Capture(), IsOk());
  const std::shared_ptr<GpuExecutor> staying = executor;
  for (int load = 0; load < 40; ++load) {  // LibTorch's own pool has 32 streams.
    Open();
    ASSERT_THAT(Capture(), IsOk());
  }
  executor = staying;
  ExpectWorking();
}

TEST_P(GpuExecutorTest, TellsRunningOutOfMemoryFromOtherFaults) {
  StagedRunner runner = Runner();
  const Rows rows = RowsOf({Ramp(5)});
  // PyTorch 2.11's packages replace every error with this one.
  const auto failing_after = [](int64_t floats) {
    return [floats](const Tensors& in) -> Tensors {
      EXPECT_EQ(
          Catching([&] { return absl::StatusOr<at::Tensor>(in[0].new_empty({floats})); }).ok(),
          floats == 1);
      throw std::runtime_error("API call failed");
    };
  };
  forward = failing_after(int64_t{1} << 48);
  if (simulated != nullptr) simulated->set_fault(BatchFault::kOutOfMemory);
  EXPECT_THAT(runner.Start(rows), Fails(absl::StatusCode::kResourceExhausted, "out of memory"));
  forward = failing_after(1);
  if (simulated != nullptr) simulated->set_fault(BatchFault::kModel);
  EXPECT_THAT(runner.Start(rows), Fails(absl::StatusCode::kInternal, "API call failed"));
  if (simulated == nullptr) return;  // A real device would stay lost for the tests that follow.
  simulated->set_fault(BatchFault::kDeviceLost);
  EXPECT_EQ(FaultOf(runner.Start(rows)), BatchFault::kDeviceLost);
}

TEST(PackageTest, RunsOnALaterGpuOnlyIfItsKernelsCan) {
  const auto fits = [](int compiled, int here, bool portable = false) {
    return Package{.gpu_capability = compiled, .has_portable_kernels = portable}
        .CheckGpu(here)
        .ok();
  };
  EXPECT_TRUE(fits(90, 90));
  EXPECT_TRUE(fits(80, 89));
  EXPECT_FALSE(fits(89, 80));
  EXPECT_FALSE(fits(80, 90));
  EXPECT_TRUE(fits(80, 90, /*portable=*/true));
  EXPECT_FALSE(fits(100, 103));
  EXPECT_FALSE(fits(90, 100, /*portable=*/true));
}

TEST(PackageTest, AGpuWithoutBfloat16IsToldSoAndNotToRecompile) {
  const Package package{.gpu_capability = 80, .precision = DType::kBfloat16};
  EXPECT_THAT(package.CheckGpu(86), IsOk());
  EXPECT_THAT(package.CheckGpu(75),
              Fails(absl::StatusCode::kFailedPrecondition, "with --dtype float16"));
  EXPECT_THAT(CheckGpuPrecision(DType::kFloat16, 75), IsOk());
}

INSTANTIATE_TEST_SUITE_P(Simulated, GpuExecutorTest, testing::Values(false));
INSTANTIATE_TEST_SUITE_P(Cuda, GpuExecutorTest, testing::Values(true));

}  // namespace
}  // namespace lengthwise
