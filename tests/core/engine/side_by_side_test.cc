// Batches that divide a CPU's cores.
#include <algorithm>
#include <cmath>
#include <deque>
#include <map>

#include "tests/core/engine/fixtures.h"

namespace lengthwise {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;
using testing::ElementsAre;
using testing::Pair;
using Ids = std::vector<double>;

// Holds each batch until the test releases the id of its first row.
class Holds {
 public:
  void Enter(double id, int cores) {
    const MutexLock lock(mutex_);
    running_[id] = cores;
    changed_.NotifyAll();
    while (!open_ && running_.contains(id)) changed_.Wait(mutex_);
  }

  // The cores of each running batch, once `id`'s is among them.
  std::map<double, int> Await(double id) {
    const MutexLock lock(mutex_);
    while (!running_.contains(id)) changed_.Wait(mutex_);
    return running_;
  }

  void Release(double id) {
    const MutexLock lock(mutex_);
    running_.erase(id);
    changed_.NotifyAll();
  }

  void Open() {
    const MutexLock lock(mutex_);
    open_ = true;
    changed_.NotifyAll();
  }

 private:
  Mutex mutex_;
  Condition changed_;
  std::map<double, int> running_;
  bool open_ = false;
};

// Like a CPU's runner, it does its work inside Start.
class HeldRunner final : public BatchRunner {
 public:
  HeldRunner(FakeModel& model, Holds& holds) : runner_(model), holds_(holds) {}

  void UseCores(int cores) override { cores_ = cores; }

  absl::Status Start(std::span<const Row* const> rows) override {
    holds_.Enter(Values(rows.front()->inputs[0])[0], cores_);
    return runner_.Start(rows);
  }

  absl::StatusOr<RowOutputs> Finish() override { return runner_.Finish(); }

 private:
  FakeRunner runner_;
  Holds& holds_;
  int cores_ = 0;
};

class SideBySideTest : public testing::Test {
 protected:
  // Four cores, and two runners.
  void Start(int64_t max_rows, Duration max_wait = {}) {
    std::vector<Lane> lanes;
    lanes.push_back({.device = device, .cores = 4});
    for (int i = 0; i < 2; ++i)
      lanes[0].runners.push_back(std::make_unique<HeldRunner>(model, holds));
    engine.emplace(FifoPolicy(max_rows, max_wait), std::move(lanes),
                   EngineOptions{.stuck_after = 10s, .clock = &clock});
  }

  const Requester& Send(double id, Demand demand = {}) {
    return callers.emplace_back(*engine, Ids{id}, demand);
  }

  // Queues `requests` as ids from 1 behind a lone request, then lets that one end.
  void Queue(const std::vector<Demand>& requests) {
    Send(0);
    holds.Await(0);
    clock.Advance(10ms);
    for (const Demand& demand : requests) Send(static_cast<double>(callers.size()), demand);
    holds.Release(0);
  }

  void TearDown() override {
    holds.Open();
    engine.reset();
  }

  // NOLINTBEGIN(readability-identifier-naming): the tests' own knobs.
  FakeClock clock;
  FakeModel model;
  Holds holds;
  std::shared_ptr<SharedDevice> device = std::make_shared<SharedDevice>(Sharing::kTurns, clock);
  std::optional<Engine> engine;
  std::deque<Requester> callers;
  // NOLINTEND(readability-identifier-naming)
};

TEST_F(SideBySideTest, ALoneRequestGetsEveryCoreBeforeAndAfterLoad) {
  Start(/*max_rows=*/1);
  Send(9);
  EXPECT_THAT(holds.Await(9), ElementsAre(Pair(9, 4)));
  for (const double id : {1, 2, 3}) Send(id);
  holds.Release(9);
  holds.Await(1);
  EXPECT_THAT(holds.Await(2), ElementsAre(Pair(1, 2), Pair(2, 2)));
  holds.Release(2);
  EXPECT_THAT(holds.Await(3), ElementsAre(Pair(1, 2), Pair(3, 2)));
  holds.Release(1);
  holds.Release(3);
  for (const Requester& caller : callers) EXPECT_THAT(caller.Await(), IsOkAndHolds(caller.ids()));
  Send(4);
  EXPECT_THAT(holds.Await(4), ElementsAre(Pair(4, 4)));
}

TEST_F(SideBySideTest, WhileAnotherModelWantsTheCpuEachBatchTakesAllOfIt) {
  Start(/*max_rows=*/1);
  SharedDevice::Tenant rival(*device);
  rival.AwaitTurn().End(/*more=*/false);
  Queue(std::vector<Demand>(3));
  EXPECT_THAT(holds.Await(1), ElementsAre(Pair(1, 4)));
}

TEST_F(SideBySideTest, ADeadlineGetsTheCoresThatItNeedsOrIsRefusedIfTheyAreTaken) {
  Start(/*max_rows=*/1);
  // A row takes 10 ms on all four cores, and so 13 ms on three and 40 ms on one.
  std::vector<Demand> requests(3);
  requests[0].deadline = clock.Now() + 25ms;
  requests[1].deadline = clock.Now() + 49ms;
  Queue(requests);
  holds.Await(1);
  EXPECT_THAT(holds.Await(3), ElementsAre(Pair(1, 3), Pair(3, 1)));
  EXPECT_EQ(callers[2].Await().status().code(), absl::StatusCode::kDeadlineExceeded);
}

TEST_F(SideBySideTest, NoHeldRowIsForgottenAsRunnersComeAndGo) {
  holds.Open();
  Start(/*max_rows=*/2, /*max_wait=*/1ms);
  for (int round = 0; round < 300; ++round) {
    const size_t first = callers.size();
    for (int i = 0; i < 5; ++i) Send(static_cast<double>(callers.size()));
    for (size_t i = first; i < first + 4; ++i) EXPECT_THAT(callers[i].Await(), IsOk());
    clock.Advance(1ms);
    EXPECT_THAT(callers.back().Await(), IsOk());
  }
}

TEST_F(SideBySideTest, OneStuckBatchBreaksTheEngineAlthoughOthersGoOn) {
  Start(/*max_rows=*/1);
  Queue(std::vector<Demand>(4));
  holds.Await(1);
  holds.Await(2);
  clock.Pass(9s);
  holds.Release(2);
  holds.Await(3);
  clock.Pass(1s);
  EXPECT_EQ(callers[4].Await().status().code(), absl::StatusCode::kUnavailable);
}

TEST_F(SideBySideTest, ARowThatFailsItsBatchFailsAlone) {
  model.fault = [](const Ids& ids) {
    const bool poisoned = std::ranges::any_of(ids, [](double id) { return std::fmod(id, 7) == 3; });
    return poisoned ? absl::InternalError("poison") : absl::OkStatus();
  };
  Start(/*max_rows=*/4);
  Queue(std::vector<Demand>(100));
  holds.Open();
  for (const Requester& caller : callers)
    EXPECT_EQ(caller.Await().ok(), std::fmod(caller.ids()[0], 7) != 3) << caller.ids()[0];
}

}  // namespace
}  // namespace lengthwise
