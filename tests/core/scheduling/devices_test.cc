// How models share a device, and one model's batches its cores.
#include <array>
#include <string>

#include "core/scheduling/fair_queue.h"
#include "tests/core/scheduling/fixtures.h"

namespace lengthwise {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;
using testing::ElementsAre;

class FairQueueTest : public testing::Test {
 protected:
  void Open(Sharing sharing) {
    queue = FairQueue(sharing);
    for (FairQueue::Account& account : accounts) queue.Open(account = {});
  }

  void TakeOneTurn(size_t tenant, Duration cost) {
    queue.Ask(accounts[tenant]);
    ASSERT_TRUE(queue.TryBegin(accounts[tenant], now));
    queue.End(accounts[tenant], /*more=*/false, now += cost);
  }

  // Both tenants want turn after turn. Returns who got each, as "A" and "b".
  std::string Compete(std::array<Duration, 2> costs, size_t turns) {
    std::string order;
    for (FairQueue::Account& account : accounts) queue.Ask(account);
    for (size_t tenant = 0; order.size() < turns; tenant = 1 - tenant) {
      if (!queue.TryBegin(accounts[tenant], now)) continue;
      order += "Ab"[tenant];
      queue.End(accounts[tenant], /*more=*/true, now += costs[tenant]);
      queue.Ask(accounts[tenant]);
    }
    return order;
  }

  // NOLINTBEGIN(readability-identifier-naming): the tests' own knobs.
  FairQueue queue{Sharing::kTurns};
  std::array<FairQueue::Account, 2> accounts;
  TimePoint now{1s};
  // NOLINTEND(readability-identifier-naming)
};

TEST_F(FairQueueTest, BusyTenantsGetEqualTimeWhateverTheirBatchesCost) {
  Open(Sharing::kTurns);
  EXPECT_EQ(Compete({10ms, 3ms}, 11), "AbbbbAbbbAb");
  EXPECT_EQ(queue.Busy(now), 3 * 10ms + 8 * 3ms);
}

TEST_F(FairQueueTest, IdleTimeEarnsNoCredit) {
  Open(Sharing::kTurns);
  TakeOneTurn(0, 100s);
  TakeOneTurn(0, 5ms);
  EXPECT_EQ(Compete({5ms, 4ms}, 5), "bbAbA");
}

TEST_F(FairQueueTest, OverlappingTenantsNeverWaitAndCountOnceAsBusy) {
  Open(Sharing::kOverlap);
  for (FairQueue::Account& account : accounts) {
    queue.Ask(account);
    EXPECT_TRUE(queue.TryBegin(account, now));
  }
  for (FairQueue::Account& account : accounts) queue.End(account, /*more=*/false, now + 5ms);
  EXPECT_EQ(queue.Busy(now + 1s), 5ms);
}

TEST_F(FairQueueTest, ADeviceIsContendedWhileAnotherTenantHasLatelyRun) {
  for (const Sharing sharing : {Sharing::kTurns, Sharing::kOverlap}) {
    Open(sharing);
    EXPECT_FALSE(queue.Contended(accounts[0], now));
    TakeOneTurn(1, 1ms);
    EXPECT_EQ(queue.Contended(accounts[0], now + 5s - 1ms), sharing == Sharing::kTurns);
    EXPECT_FALSE(queue.Contended(accounts[0], now + 5s));
  }
}

TEST(DeviceScheduleTest, WorkersTakeEnoughCoresToLeaveNoneUnused) {
  DeviceSchedule schedule({.workers = 4, .cores = 10});
  std::vector<int> held;
  for (int worker = 0; worker < 4; ++worker) {
    schedule.Start(worker, held.emplace_back(schedule.cores().least), 1, TimePoint());
  }
  EXPECT_THAT(held, ElementsAre(3, 3, 2, 2));
  EXPECT_EQ(schedule.Finish(1, TimePoint(1s)).share, 0.3);
  EXPECT_EQ(schedule.cores().least, 3);
}

TEST(DeviceScheduleTest, ErrorsOfPredictionDoNotAddUpAlongAPipeline) {
  DeviceSchedule schedule({.workers = 2, .lead = 1ms});
  TimePoint now(1s);
  schedule.Start(0, 1, 0.012, now);
  for (int batch = 1; batch < 100; ++batch) {
    schedule.Start(batch % 2, 1, 0.012, now);
    schedule.Finish(1 - batch % 2, now += 10ms);
  }
  EXPECT_EQ(schedule.NextChance(0, /*contended=*/false), now + 11ms);
}

}  // namespace

}  // namespace lengthwise
