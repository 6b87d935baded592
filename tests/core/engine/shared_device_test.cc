#include "core/engine/shared_device.h"

#include <algorithm>
#include <deque>
#include <thread>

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

class SharingEnginesTest : public testing::Test {
 protected:
  Engine& Start(FakeModel& model, int runners = 1, Duration max_wait = {},
                EngineOptions options = {}) {
    options.clock = &clock;
    std::vector<Lane> lanes(1);
    lanes[0].device = device;
    for (int i = 0; i < runners; ++i)
      lanes[0].runners.push_back(std::make_unique<FakeRunner>(model));
    return engines_.emplace_back(FifoPolicy(/*max_rows=*/4, max_wait), std::move(lanes), options);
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
  Engine& engine = Start(models[0], /*runners=*/1, /*max_wait=*/1ms);  // So turns are not cut.
  SharedDevice::Tenant other(*device);
  SharedDevice::Turn turn = other.AwaitTurn();
  const Requester first(engine, {1});
  AwaitRivals(other, 1);
  const Requester second(engine, {2});
  const Requester cancelled(engine, {3});
  engine.Cancel(cancelled.id());
  EXPECT_THAT(cancelled.Await(), Fails(absl::StatusCode::kCancelled));
  clock.Advance(1ms);
  turn.End(/*more=*/false);
  EXPECT_THAT(second.Await(), IsOkAndHolds(Ids{2}));
  EXPECT_THAT(models[0].Batches(), ElementsAre(Ids{1, 2}));
}

TEST_F(SharingEnginesTest, TurnsAreShortWhileAnotherModelHasLatelyRun) {
  Engine& engine = Start(models[0]);
  EXPECT_THAT(Requester(Start(models[1]), {9}).Await(), IsOk());
  clock.Advance(5s - 1ms);
  EXPECT_THAT(Requester(engine, {1, 2}).Await(), IsOkAndHolds(Ids{1, 2}));
  EXPECT_THAT(models[0].Batches(), ElementsAre(Ids{1}, Ids{2}));
}

TEST_F(SharingEnginesTest, ABatchThatWasHeldUntilFullIsNotCut) {
  Engine& engine = Start(models[0], /*runners=*/1, /*max_wait=*/1s);
  EXPECT_THAT(Requester(Start(models[1]), {9}).Await(), IsOk());
  EXPECT_THAT(Requester(engine, {1, 2, 3, 4}).Await(), IsOk());
  EXPECT_THAT(models[0].Batches(), ElementsAre(Ids{1, 2, 3, 4}));
}

TEST_F(SharingEnginesTest, ARivalHalvesWhatADeadlineCanCountOn) {
  Engine& engine = Start(models[0]);
  SharedDevice::Tenant other(*device);
  SharedDevice::Turn turn = other.AwaitTurn();
  std::deque<Requester> ahead;  // With one more, 40 ms, or 80 on half a device.
  for (const double id : {1, 2, 3}) ahead.emplace_back(engine, Ids{id});
  const Requester refused(engine, {4}, {.deadline = clock.Now() + 79ms});
  const Requester admitted(engine, {5}, {.deadline = clock.Now() + 81ms});
  turn.End(/*more=*/false);
  EXPECT_THAT(refused.Await(), Fails(absl::StatusCode::kDeadlineExceeded));
  EXPECT_THAT(admitted.Await(), IsOkAndHolds(Ids{5}));
}

TEST_F(SharingEnginesTest, ADeviceThatIsNeverGivenUpBreaksTheEngine) {
  Engine& engine = Start(models[0], /*runners=*/1, /*max_wait=*/{}, {.stuck_after = 30s});
  SharedDevice::Tenant other(*device);
  SharedDevice::Turn turn = other.AwaitTurn();
  const Requester waiting(engine, {1});
  AwaitRivals(other, 1);
  clock.Pass(32s);
  EXPECT_THAT(waiting.Await(), Fails(absl::StatusCode::kUnavailable));
  turn.End(/*more=*/false);
}

TEST_F(SharingEnginesTest, WithNoLimitNoWaitBreaksTheEngine) {
  Engine& engine = Start(models[0], /*runners=*/1, /*max_wait=*/{}, {.stuck_after = std::nullopt});
  SharedDevice::Tenant other(*device);
  SharedDevice::Turn turn = other.AwaitTurn();
  const Requester waiting(engine, {1});
  AwaitRivals(other, 1);
  // Only the watchdog can answer this one, which shows that it has looked at the other.
  const Requester expiring(engine, {2}, {.deadline = clock.Now() + std::chrono::days(1)});
  clock.Advance(std::chrono::days(2));
  EXPECT_THAT(expiring.Await(), Fails(absl::StatusCode::kDeadlineExceeded));
  turn.End(/*more=*/false);
  EXPECT_THAT(waiting.Await(), IsOkAndHolds(Ids{1}));
}

TEST_F(SharingEnginesTest, AnEngineThatHoldsRowsBackLeavesTheDeviceToOthers) {
  Engine& holding = Start(models[0], /*runners=*/3, /*max_wait=*/1s);
  const Requester held(holding, {1});
  EXPECT_THAT(Requester(Start(models[1]), {2}).Await(), IsOkAndHolds(Ids{2}));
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
      std::deque<Requester> callers;
      for (int id = 1; id <= 300; ++id) {
        callers.emplace_back(engine, Ids{static_cast<double>(id)});
        if (id % 7 == 0) engine.Cancel(callers.back().id());
        if (id % 13 == 0) (void)callers.back().Await();
      }
      for (const Requester& caller : callers) {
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
