#include "core/engine/shared_device.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <thread>

#include "core/engine/short_turn.h"
#include "tests/core/engine/fixtures.h"

namespace lengthwise {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;
using testing::ElementsAre;
using Ids = std::vector<double>;

void AwaitRivals(const SharedDevice::Tenant& tenant, int count) {
  while (tenant.Rivals() < count) std::this_thread::yield();
}

// Runs `turns` batches of one cost back to back, and writes `name` in `order` for each.
void RunBatches(SharedDevice& device, FakeClock& clock, int turns, Duration cost, char name,
                std::string& order) {
  SharedDevice::Tenant tenant(device);
  for (int turn = 0; turn < turns; ++turn) {
    tenant.Acquire();
    order += name;
    clock.Advance(cost);
    tenant.Release(/*more=*/true);
  }
}

TEST(SharedDeviceTest, BusyTenantsGetEqualTimeWhateverTheirBatchesCost) {
  FakeClock clock;
  SharedDevice device(Sharing::kTurns, clock);
  std::string order;
  SharedDevice::Tenant slow(device);
  slow.Acquire();
  std::jthread quick([&] { RunBatches(device, clock, 8, 3ms, 'q', order); });
  AwaitRivals(slow, 1);
  for (int turn = 0; turn < 3; ++turn) {
    if (turn > 0) slow.Acquire();
    order += 'S';
    clock.Advance(10ms);
    slow.Release(/*more=*/turn < 2);
  }
  quick.join();
  EXPECT_EQ(order, "SqqqqSqqqSq");
  EXPECT_EQ(device.Busy(), 3 * 10ms + 8 * 3ms);
}

TEST(SharedDeviceTest, IdleTimeEarnsNoCredit) {
  FakeClock clock;
  SharedDevice device(Sharing::kTurns, clock);
  std::string order;
  SharedDevice::Tenant steady(device);
  steady.Acquire();
  clock.Advance(100s);
  steady.Release(/*more=*/true);
  steady.Acquire();
  std::jthread late([&] { RunBatches(device, clock, 5, 4ms, 'l', order); });
  AwaitRivals(steady, 1);
  clock.Advance(5ms);
  steady.Release(/*more=*/true);
  steady.Acquire();
  order += 'S';
  steady.Release(/*more=*/false);
  late.join();
  EXPECT_EQ(order, "llSlll");
}

TEST(SharedDeviceTest, OverlappingTenantsNeverWaitAndCountOnceAsBusy) {
  FakeClock clock;
  SharedDevice device(Sharing::kOverlap, clock);
  SharedDevice::Tenant first(device);
  SharedDevice::Tenant second(device);
  clock.Advance(1s);
  first.Acquire();
  second.Acquire();
  clock.Advance(5ms);
  EXPECT_EQ(device.Busy(), 5ms);
  first.Release(/*more=*/false);
  second.Release(/*more=*/false);
  clock.Advance(1s);
  EXPECT_EQ(device.Busy(), 5ms);
}

TEST(SharedDeviceTest, ADeviceIsContendedWhileAnotherTenantHasLatelyRun) {
  for (const Sharing sharing : {Sharing::kTurns, Sharing::kOverlap}) {
    FakeClock clock;
    SharedDevice device(sharing, clock);
    const SharedDevice::Tenant tenant(device);
    SharedDevice::Tenant other(device);
    EXPECT_FALSE(tenant.Contended());
    other.Acquire();
    other.Release(/*more=*/false);
    clock.Advance(5s - 1ms);
    EXPECT_EQ(tenant.Contended(), sharing == Sharing::kTurns);
    clock.Advance(1ms);
    EXPECT_FALSE(tenant.Contended());
  }
}

// Which of 100 equal rows run. Row 70 is the most urgent.
std::vector<int64_t> ShortTurn(double seconds_per_batch, double seconds_per_row) {
  struct Costs : CostModel {
    double Seconds(const Work& work) const override { return fixed + each * work.rows; }
    double fixed = 0;
    double each = 0;
  };
  const auto costs = std::make_shared<Costs>();
  costs->fixed = seconds_per_batch;
  costs->each = seconds_per_row;
  std::vector<Waiting> queue(100, {.lengths = {8}});
  queue[70].urgency = 2;
  Plan plan{.run_now = std::vector<int64_t>(queue.size())};
  std::iota(plan.run_now.begin(), plan.run_now.end(), 0);
  ShortenTurn(plan, queue, {.grid = {.lengths = {{}}}, .costs = costs}, TimePoint(1s));
  return plan.run_now;
}

TEST(ShortTurnTest, CutsABatchOnlyWhereThatCostsLittle) {
  EXPECT_THAT(ShortTurn(0, 0.004), ElementsAre(0, 1, 70));
  EXPECT_THAT(ShortTurn(0, 1), ElementsAre(70));
  EXPECT_THAT(ShortTurn(0, 0.00009), testing::SizeIs(100));
  EXPECT_THAT(ShortTurn(0.1, 0.001), testing::SizeIs(84));
}

class SharingEnginesTest : public testing::Test {
 protected:
  Engine& Start(FakeModel& model, int runners = 1, Duration max_wait = {},
                EngineOptions options = {}) {
    options.clock = &clock;
    std::vector<Lane> lanes(1);
    lanes[0].device = device;
    for (int i = 0; i < runners; ++i)
      lanes[0].runners.push_back(std::make_unique<FakeRunner>(model));
    return engines_.emplace_back(FifoScheduler(/*max_rows=*/4, max_wait), nullptr, std::move(lanes),
                                 options);
  }

  // NOLINTBEGIN(readability-identifier-naming): the tests' own knobs.
  FakeClock clock;
  std::shared_ptr<SharedDevice> device = std::make_shared<SharedDevice>(Sharing::kTurns, clock);
  std::array<FakeModel, 3> models;
  // NOLINTEND(readability-identifier-naming)

 private:
  std::deque<Engine> engines_;
};

TEST_F(SharingEnginesTest, ABatchFormsOnlyOnceItsTurnHasCome) {
  Engine& engine = Start(models[0]);
  auto other = std::make_unique<SharedDevice::Tenant>(*device);
  other->Acquire();
  const Caller first(engine, {1});
  AwaitRivals(*other, 1);
  const Caller second(engine, {2});
  const Caller cancelled(engine, {3});
  engine.Cancel(cancelled.ticket());
  EXPECT_THAT(cancelled.Await(), Fails(absl::StatusCode::kCancelled));
  other.reset();
  EXPECT_THAT(second.Await(), IsOkAndHolds(Ids{2}));
  EXPECT_THAT(models[0].Batches(), ElementsAre(Ids{1, 2}));
}

TEST_F(SharingEnginesTest, TurnsAreShortWhileAnotherModelHasLatelyRun) {
  Engine& engine = Start(models[0]);
  EXPECT_THAT(Caller(Start(models[1]), {9}).Await(), IsOk());
  clock.Advance(5s - 1ms);
  EXPECT_THAT(Caller(engine, {1, 2}).Await(), IsOkAndHolds(Ids{1, 2}));
  EXPECT_THAT(models[0].Batches(), ElementsAre(Ids{1}, Ids{2}));
}

TEST_F(SharingEnginesTest, ABatchThatWasHeldUntilFullIsNotCut) {
  Engine& engine = Start(models[0], /*runners=*/1, /*max_wait=*/1s);
  EXPECT_THAT(Caller(Start(models[1]), {9}).Await(), IsOk());
  EXPECT_THAT(Caller(engine, {1, 2, 3, 4}).Await(), IsOk());
  EXPECT_THAT(models[0].Batches(), ElementsAre(Ids{1, 2, 3, 4}));
}

TEST_F(SharingEnginesTest, ARivalHalvesWhatADeadlineCanCountOn) {
  Engine& engine = Start(models[0]);
  SharedDevice::Tenant other(*device);
  other.Acquire();
  const Caller ahead(engine, {1, 2, 3});  // 30 ms, which takes 60 on half a device.
  const Caller refused(engine, {4}, {.deadline = clock.Now() + 119ms});
  const Caller admitted(engine, {5}, {.deadline = clock.Now() + 121ms});
  other.Release(/*more=*/false);
  EXPECT_THAT(refused.Await(), Fails(absl::StatusCode::kDeadlineExceeded));
  EXPECT_THAT(admitted.Await(), IsOkAndHolds(Ids{5}));
}

TEST_F(SharingEnginesTest, ADeviceThatIsNeverGivenUpBreaksTheEngine) {
  Engine& engine = Start(models[0]);
  SharedDevice::Tenant other(*device);
  other.Acquire();
  const Caller waiting(engine, {1});
  AwaitRivals(other, 1);
  while (!waiting.answered()) clock.Advance(*EngineOptions().stuck_after);
  EXPECT_THAT(waiting.Await(), Fails(absl::StatusCode::kUnavailable));
  other.Release(/*more=*/false);
}

TEST_F(SharingEnginesTest, WithNoLimitNoWaitBreaksTheEngine) {
  Engine& engine = Start(models[0], /*runners=*/1, /*max_wait=*/{}, {.stuck_after = std::nullopt});
  SharedDevice::Tenant other(*device);
  other.Acquire();
  const Caller waiting(engine, {1});
  AwaitRivals(other, 1);
  // Only the watchdog can answer this one, which shows that it has looked at the other.
  const Caller expiring(engine, {2}, {.deadline = clock.Now() + std::chrono::days(1)});
  clock.Advance(std::chrono::days(2));
  EXPECT_THAT(expiring.Await(), Fails(absl::StatusCode::kDeadlineExceeded));
  other.Release(/*more=*/false);
  EXPECT_THAT(waiting.Await(), IsOkAndHolds(Ids{1}));
}

TEST_F(SharingEnginesTest, AnEngineThatHoldsRowsBackLeavesTheDeviceToOthers) {
  Engine& holding = Start(models[0], /*runners=*/3, /*max_wait=*/1s);
  const Caller held(holding, {1});
  EXPECT_THAT(Caller(Start(models[1]), {2}).Await(), IsOkAndHolds(Ids{2}));
  EXPECT_FALSE(held.answered());
  holding.StopHolding();
  EXPECT_THAT(held.Await(), IsOkAndHolds(Ids{1}));
}

TEST_F(SharingEnginesTest, ModelsNeverRunAtOnceThroughFailuresAndCancellations) {
  std::array<std::atomic<int>, 3> running = {};
  std::atomic<int> overlaps = 0;
  const auto is_poison = [](double id) { return static_cast<int>(id) % 17 == 0; };
  std::vector<std::jthread> senders;
  for (size_t m = 0; m < models.size(); ++m) {
    models[m].fault = [&, m](const Ids& ids) {
      ++running[m];
      std::this_thread::yield();
      overlaps += running[(m + 1) % 3] + running[(m + 2) % 3];
      --running[m];
      return std::ranges::any_of(ids, is_poison) ? absl::InternalError("poison") : absl::OkStatus();
    };
    senders.emplace_back([&, &engine = Start(models[m], /*runners=*/static_cast<int>(m) + 1)] {
      std::deque<Caller> callers;
      for (int id = 1; id <= 300; ++id) {
        callers.emplace_back(engine, Ids{static_cast<double>(id)});
        if (id % 7 == 0) engine.Cancel(callers.back().ticket());
        if (id % 13 == 0) (void)callers.back().Await();
      }
      for (const Caller& caller : callers) {
        if (absl::IsCancelled(caller.Await().status())) continue;
        EXPECT_EQ(caller.Await().value_or(Ids{}),
                  is_poison(caller.ids()[0]) ? Ids{} : caller.ids());
      }
    });
  }
  senders.clear();
  EXPECT_EQ(overlaps, 0);
}

}  // namespace
}  // namespace lengthwise
