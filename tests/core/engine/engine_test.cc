#include <algorithm>
#include <deque>
#include <random>
#include <stdexcept>
#include <thread>

#include "tests/core/engine/fixtures.h"

namespace lengthwise {
namespace {

using absl::StatusCode;
using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""ns;
using std::chrono_literals::operator""s;
using testing::ElementsAre;
using testing::SizeIs;
using Ids = std::vector<double>;

struct Arrangement {
  int64_t max_rows = 8;
  Duration max_wait = {};
  int lanes = 1;
  int runners = 1;
  int64_t max_queue = 4096;
  int64_t max_queue_bytes = 1000;
  std::shared_ptr<const CostModel> costs;
  EngineOptions options;
};

class EngineTest : public testing::Test, private EngineObserver {
 protected:
  Engine& Start(Arrangement setup = {}) {
    std::vector<Lane> lanes(setup.lanes);
    for (Lane& lane : lanes) {
      for (int i = 0; i < setup.runners; ++i)
        lane.runners.push_back(std::make_unique<FakeRunner>(model));
    }
    setup.options.clock = &clock;
    setup.options.observer = this;
    PolicySpec policy = FifoPolicy(setup.max_rows, setup.max_wait);
    policy.rules.batching.max_queue = setup.max_queue;
    policy.max_queue_bytes = setup.max_queue_bytes;
    if (setup.costs) policy.pricing.costs = setup.costs;
    return engine_.emplace(std::move(policy), std::move(lanes), setup.options);
  }

  // Its threads report to this object, so they must end before any destructor begins.
  void TearDown() override { engine_.reset(); }

  // Holds a batch on the device, so that later requests queue.
  std::unique_ptr<Requester> Occupy(Engine& engine) {
    model.gate.Close();
    auto caller = std::make_unique<Requester>(engine, Ids{0});
    model.gate.AwaitArrivals(1);
    return caller;
  }

  // NOLINTBEGIN(readability-identifier-naming): the tests' own knobs.
  FakeClock clock;
  FakeModel model;
  std::atomic<int64_t> queued_rows = 0;
  std::atomic<int> breakdowns = 0;
  // NOLINTEND(readability-identifier-naming)

 private:
  void QueueChanged(int64_t /*requests*/, int64_t rows) override { queued_rows = rows; }
  void Broke(const absl::Status& /*why*/) override { ++breakdowns; }

  std::optional<Engine> engine_;
};

TEST_F(EngineTest, RunsALoneRequestAtOnceAndBatchesWhatArrivesMeanwhile) {
  Engine& engine = Start();
  const auto first = Occupy(engine);
  const Requester second(engine, {1});
  const Requester third(engine, {2, 3});
  model.gate.Open();
  EXPECT_THAT(third.Await(), IsOkAndHolds(Ids{2, 3}));
  EXPECT_THAT(model.Batches(), ElementsAre(Ids{0}, Ids{1, 2, 3}));
}

TEST_F(EngineTest, ARequestsRowsMaySpanBatches) {
  const Requester caller(Start({.max_rows = 2}), {1, 2, 3, 4, 5});
  EXPECT_THAT(caller.Await(), IsOkAndHolds(Ids{1, 2, 3, 4, 5}));
  EXPECT_THAT(model.Batches(), SizeIs(3));
}

TEST_F(EngineTest, WaitsOutMaxWaitUnlessItIsDraining) {
  Engine& engine = Start({.max_wait = 5ms});
  const Requester first(engine, {1});
  clock.Advance(5ms - 1ns);
  const Requester second(engine, {2});
  clock.Advance(1ns);
  EXPECT_THAT(first.Await(), IsOk());
  const Requester last(engine, {3});
  engine.Drain();
  EXPECT_TRUE(last.answered());
  EXPECT_THAT(model.Batches(), ElementsAre(Ids{1, 2}, Ids{3}));
  EXPECT_THAT(Requester(engine, {4}).Await(), Fails(StatusCode::kUnavailable, "stopping"));
}

TEST_F(EngineTest, StagesTheNextBatchJustBeforeTheDeviceIsFree) {
  Engine& engine = Start({.runners = 3});
  const auto first = Occupy(engine);
  const Requester second(engine, {1});
  clock.Advance(9ms);
  const Requester third(engine, {2});
  clock.Advance(1ms);
  model.gate.AwaitArrivals(2);
  EXPECT_FALSE(first->answered());
  EXPECT_THAT(model.Batches(), ElementsAre(Ids{0}, Ids{1, 2}));
  model.gate.Open();
}

TEST_F(EngineTest, RefusesAtOnceWhenTheQueueIsFullOfRowsOrBytes) {
  Engine& engine = Start({.max_queue = 3, .max_queue_bytes = 100});
  const auto running = Occupy(engine);
  const Requester queued(engine, {1, 2}, {.bytes = 60});
  EXPECT_THAT(Requester(engine, {3, 4}).Await(), Fails(StatusCode::kUnavailable, "queue is full"));
  EXPECT_THAT(Requester(engine, {5}, {.bytes = 41}).Await(),
              Fails(StatusCode::kUnavailable, "queue is full"));
  const Requester fits(engine, {6}, {.bytes = 40});
  model.gate.Open();
  EXPECT_THAT(fits.Await(), IsOk());
}

TEST_F(EngineTest, ExpiredAndCancelledRequestsLeaveWhileTheModelIsBusy) {
  Engine& engine = Start();
  const auto running = Occupy(engine);
  const Requester expiring(engine, {1}, {.deadline = clock.Now() + 100ms});
  const Requester cancelled(engine, {2, 3});
  engine.Cancel(cancelled.id());
  EXPECT_THAT(cancelled.Await(), Fails(StatusCode::kCancelled));
  clock.Advance(100ms - 1ns);
  EXPECT_FALSE(expiring.answered());
  clock.Advance(1ns);
  EXPECT_THAT(expiring.Await(), Fails(StatusCode::kDeadlineExceeded));
  EXPECT_EQ(queued_rows, 0);

  // A running row is still being read, so its caller has to wait for it.
  engine.Cancel(running->id());
  EXPECT_FALSE(running->answered());
  model.gate.Open();
  EXPECT_THAT(running->Await(), Fails(StatusCode::kCancelled));
  EXPECT_THAT(model.Batches(), SizeIs(1));
}

TEST_F(EngineTest, RefusesADeadlineThatIsOutOfReach) {
  Engine& engine = Start();
  const auto running = Occupy(engine);
  const auto within = [&](Duration budget) { return Demand{.deadline = clock.Now() + budget}; };
  EXPECT_THAT(Requester(engine, {9}, within(9ms)).Await(),
              Fails(StatusCode::kDeadlineExceeded, "out of reach"));
  std::deque<Requester> ahead;
  for (const double id : {1, 2, 3}) ahead.emplace_back(engine, Ids{id});
  EXPECT_THAT(Requester(engine, {9}, within(49ms)).Await(),
              Fails(StatusCode::kDeadlineExceeded, "40.0 ms of work"));
  const Requester in_time(engine, {4}, within(51ms));
  model.gate.Open();
  EXPECT_THAT(in_time.Await(), IsOk());
}

TEST_F(EngineTest, OnlyTheCulpritFailsAndTheSearchIsBounded) {
  for (const Ids& culprits : {Ids{5}, Ids{2, 7}, Ids{1, 2, 3, 4, 5, 6, 7, 8}}) {
    model.batches.clear();
    model.fault = [&](const Ids& ids) {
      if (std::ranges::find_first_of(ids, culprits) != ids.end())
        throw std::runtime_error("bad row");
      return absl::OkStatus();
    };
    Engine& engine = Start({.max_wait = 1s});
    std::deque<Requester> callers;
    for (const double id : Counting(8)) callers.emplace_back(engine, Ids{id});
    for (const Requester& caller : callers) {
      if (std::ranges::count(culprits, caller.ids()[0]) > 0) {
        EXPECT_THAT(caller.Await(), Fails(StatusCode::kInternal, "bad row"));
      } else {
        EXPECT_THAT(caller.Await(), IsOkAndHolds(caller.ids()));
      }
    }
    size_t rows_run = 0;
    for (const Ids& batch : model.Batches()) rows_run += batch.size();
    EXPECT_LE(rows_run, 4 * callers.size());
  }
}

TEST_F(EngineTest, RunningOutOfMemorySplitsTheBatchAndLowersTheBudget) {
  model.fault = [](const Ids& ids) {
    return ids.size() > 6 || ids[0] < 0 ? absl::ResourceExhaustedError("out of memory")
                                        : absl::OkStatus();
  };
  Engine& engine = Start();
  EXPECT_THAT(Requester(engine, Counting(8)).Await(), IsOkAndHolds(Counting(8)));
  EXPECT_THAT(Requester(engine, Counting(8)).Await(), IsOkAndHolds(Counting(8)));
  EXPECT_THAT(model.Batches(), ElementsAre(SizeIs(8), SizeIs(4), SizeIs(4), SizeIs(6), SizeIs(2)));
  EXPECT_EQ(engine.BatchElements(), 60);
  EXPECT_THAT(Requester(engine, {-1}).Await(), Fails(StatusCode::kResourceExhausted));
  EXPECT_THAT(Requester(engine, {1}, {}, /*length=*/1000).Await(), IsOk());
  EXPECT_THAT(Requester(engine, {1}, {}, /*length=*/1001).Await(),
              Fails(StatusCode::kResourceExhausted, "never fit"));
}

TEST_F(EngineTest, ALostDeviceAnswersTheQueueAndRetriesNothing) {
  model.fault = [](const Ids&) { return DeviceLostError("device lost"); };
  Engine& engine = Start();
  const auto running = Occupy(engine);
  const Requester queued(engine, {1, 2});
  model.gate.Open();
  EXPECT_THAT(running->Await(), Fails(StatusCode::kUnavailable, "device lost"));
  EXPECT_THAT(queued.Await(), Fails(StatusCode::kUnavailable, "device lost"));
  EXPECT_THAT(Requester(engine, {3}).Await(), Fails(StatusCode::kUnavailable, "device lost"));
  EXPECT_EQ(breakdowns, 1);
  EXPECT_THAT(model.Batches(), SizeIs(1));
}

TEST_F(EngineTest, AStuckBatchBreaksTheEngine) {
  Engine& engine = Start({.options = {.stuck_after = 30s}});
  const auto running = Occupy(engine);
  const Requester queued(engine, {1});
  clock.Pass(30s);
  EXPECT_THAT(queued.Await(), Fails(StatusCode::kUnavailable, "over 30 s"));
  EXPECT_EQ(breakdowns, 1);
  model.gate.Open();
}

TEST_F(EngineTest, APauseOfTheWholeProcessIsNotAStuckBatch) {
  Engine& engine = Start({.options = {.stuck_after = 30s}});
  const auto running = Occupy(engine);
  clock.Pass(1s);
  clock.Advance(3600s);
  clock.Pass(29s);
  model.gate.Open();
  EXPECT_THAT(running->Await(), IsOk());
  EXPECT_EQ(breakdowns, 0);
}

TEST_F(EngineTest, ABatchIsCutForANearDeadlineAndOnlyAHopelessRowIsRefused) {
  Engine& engine = Start();
  const auto running = Occupy(engine);
  const Requester hopeless(engine, {1}, {.deadline = clock.Now() + 110ms - 1ns});
  const Requester hurried(engine, {2}, {.deadline = clock.Now() + 120ms});
  const Requester patient(engine, {3, 4, 5});
  clock.Advance(100ms);
  model.gate.Open();
  EXPECT_THAT(hopeless.Await(), Fails(StatusCode::kDeadlineExceeded));
  EXPECT_THAT(hurried.Await(), IsOkAndHolds(Ids{2}));
  EXPECT_THAT(patient.Await(), IsOk());
  EXPECT_THAT(model.Batches(), ElementsAre(Ids{0}, Ids{2, 3}, Ids{4, 5}));
}

TEST_F(EngineTest, AnUrgentRequestTakesThePlaceOfALessUrgentOne) {
  Engine& engine = Start({.max_queue = 1});
  const auto running = Occupy(engine);
  const Requester bulk(engine, {1}, {.priority = 7});
  const Requester urgent(engine, {2}, {.priority = 1});
  EXPECT_THAT(bulk.Await(), Fails(StatusCode::kUnavailable, "more urgent"));
  model.gate.Open();
  EXPECT_THAT(urgent.Await(), IsOkAndHolds(Ids{2}));
}

TEST_F(EngineTest, CallersComeAndGoWhileAPlanIsBeingMade) {
  struct StopsAtThreeRows : CostModel {
    double Seconds(const Work& work) const override {
      if (work.rows == 3) gate.Pass();
      return 0.01 * work.rows;
    }
    mutable Gate gate;
  };
  const auto costs = std::make_shared<StopsAtThreeRows>();
  Engine& engine = Start({.costs = costs});
  const auto running = Occupy(engine);
  const Requester stays(engine, {1});
  auto leaves = std::make_unique<Requester>(engine, Ids{2, 3});
  costs->gate.Close();
  model.gate.Open();
  costs->gate.AwaitArrivals(1);

  const Requester arrives(engine, {4});
  engine.Cancel(leaves->id());
  EXPECT_THAT(leaves->Await(), Fails(StatusCode::kCancelled));
  leaves.reset();
  costs->gate.Open();
  EXPECT_THAT(arrives.Await(), IsOk());
  EXPECT_THAT(model.Batches(), ElementsAre(Ids{0}, Ids{1}, Ids{4}));
}

TEST_F(EngineTest, ACancelJustBeforeTheDeadlineIsTheCallersOwnTimer) {
  Engine& engine = Start();
  const auto running = Occupy(engine);
  const Requester early(engine, {1}, {.deadline = clock.Now() + 1s});
  const Requester late(engine, {2}, {.deadline = clock.Now() + 1s});
  clock.Advance(940ms - 1ns);
  engine.Cancel(early.id());
  clock.Advance(1ns);
  engine.Cancel(late.id());
  model.gate.Open();
  EXPECT_THAT(early.Await(), Fails(StatusCode::kCancelled));
  EXPECT_THAT(late.Await(), Fails(StatusCode::kDeadlineExceeded));
}

TEST_F(EngineTest, EveryRequestGetsOneRightAnswerAmidCancelsExpiriesAndFaults) {
  model.fault = [](const Ids& ids) {
    return std::ranges::min(ids) < 0 ? absl::InternalError("poison") : absl::OkStatus();
  };
  Engine& engine = Start({.max_rows = 5, .lanes = 2, .runners = 3, .max_queue = 60});
  std::atomic<int> succeeded = 0;
  const auto client = [&](uint32_t seed) {
    std::mt19937 random(seed);
    for (int round = 0; round < 60; ++round) {
      std::deque<Requester> callers;
      for (int i = 0; i < 8; ++i) {
        Ids ids = Counting(1 + static_cast<int64_t>(random() % 4),
                           static_cast<double>(random() % 100'000));
        if (random() % 10 == 0) ids.back() = -1;
        callers.emplace_back(engine, ids,
                             Demand{.deadline = random() % 3 == 0 ? clock.Now() + 400ms : kNever,
                                    .priority = 1 + static_cast<int>(random() % 7)});
        if (random() % 5 == 0) engine.Cancel(callers[random() % callers.size()].id());
        if (random() % 5 == 0) clock.Advance(100ms);
      }
      for (const Requester& caller : callers) {
        const bool poisoned = caller.ids().back() < 0;
        EXPECT_TRUE(caller.Await().ok() ? *caller.Await() == caller.ids() && !poisoned
                                        : poisoned || !absl::IsInternal(caller.Await().status()))
            << "seed " << seed << ": " << caller.Await().status();
        succeeded += caller.Await().ok() ? 1 : 0;
      }
    }
  };
  {
    std::vector<std::jthread> clients(4);
    for (uint32_t seed = 0; seed < clients.size(); ++seed)
      clients[seed] = std::jthread(client, seed);
  }
  EXPECT_GT(succeeded, 200);
  EXPECT_EQ(queued_rows, 0);
}

}  // namespace
}  // namespace lengthwise
