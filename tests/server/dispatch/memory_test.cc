#include <optional>
#include <vector>

#include "server/dispatch/memory_budget.h"
#include "server/dispatch/memory_pool.h"
#include "tests/core/fixtures.h"

namespace lengthwise {
namespace {

using Reservation = MemoryPool::Reservation;
using testing::ElementsAre;

constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int64_t kGiB = int64_t{1} << 30;

TEST(MemoryPoolTest, EachPeerLeavesSomeForTheNext) {
  MemoryPool pool(1000);
  std::vector<Reservation> held;
  std::vector<int64_t> taken(3);
  for (PeerId peer = 0; peer < taken.size(); ++peer) {
    while (std::optional<Reservation> one = pool.TryReserve(peer, 1)) {
      held.push_back(*std::move(one));
      ++taken[peer];
    }
  }
  EXPECT_THAT(taken, ElementsAre(800, 160, 32));
  held.clear();
  EXPECT_EQ(pool.used(), 0);
}

TEST(MemoryPoolTest, APeersWaitersGoInOrderAndNoneIsPassed) {
  MemoryPool pool(100);
  std::optional<Reservation> first = pool.TryReserve(0, 50);
  std::vector<int> granted;
  pool.Await(0, 40, [&](Reservation) { granted.push_back(40); });
  const MemoryPool::WaitId leaving = pool.Await(0, 2, [&](Reservation) { granted.push_back(2); });
  pool.Await(0, 1, [&](Reservation) { granted.push_back(1); });
  EXPECT_FALSE(pool.TryReserve(0, 1));
  EXPECT_TRUE(pool.Abandon(0, leaving));
  first.reset();
  EXPECT_THAT(granted, ElementsAre(40, 1));
  EXPECT_FALSE(pool.Abandon(0, leaving));
}

TEST(MemoryPoolTest, WhatIsLargerThanThePoolGetsInAlone) {
  MemoryPool pool(100);
  const std::optional<Reservation> huge = pool.TryReserve(0, 500);
  EXPECT_TRUE(huge);
  EXPECT_FALSE(pool.TryReserve(1, 1));
}

TEST(MemoryBudgetTest, FollowsTheQueueTheContainerAndTheLargestRequest) {
  const auto part = [](int64_t queue, int64_t request, int64_t memory) {
    return Must(MemoryBudget::Choose({.runtime = {.max_queue_bytes = queue}}, request, memory))
        .part;
  };
  EXPECT_EQ(part(kGiB, 4 * kMiB, 64 * kGiB), kGiB);
  EXPECT_EQ(part(kGiB, 4 * kMiB, 2 * kGiB), 256 * kMiB);
  EXPECT_EQ(part(kMiB, 4 * kMiB, 64 * kGiB), 128 * kMiB);
  EXPECT_EQ(part(kMiB, 256 * kMiB, 2 * kGiB), 512 * kMiB);
}

TEST(MemoryBudgetTest, OneThatIsGivenLimitsTheLargestRequest) {
  EXPECT_EQ(Must(MemoryBudget::Choose({.memory_budget = 600 * kMiB}, kGiB, kGiB)).max_message_bytes,
            100 * kMiB);
  EXPECT_THAT(MemoryBudget::Choose({.max_message_bytes = kGiB, .memory_budget = kGiB}, kMiB, kGiB),
              IsInvalid("at least 6 times max_message_bytes"));
}

}  // namespace

}  // namespace lengthwise
