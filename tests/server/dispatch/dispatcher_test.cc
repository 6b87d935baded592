#include <deque>

#include "tests/server/dispatch/fixtures.h"

namespace lengthwise {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

class DispatcherTest : public ServingTest {
 protected:
  void SetUp() override { Start(); }

  // Leaves 80 MiB of replies to peer 0 unsent, which is all that one peer may hold.
  std::deque<Sender> Stall() {
    std::deque<Sender> unsent;
    for (int i = 0; i < 8; ++i) {
      EXPECT_THAT(
          unsent.emplace_back(dispatcher, FakeMessage{.reply_bytes = 10 * kMiB - 20'000}).Await(),
          IsOk());
    }
    return unsent;
  }

  const Statistics& Counted() { return Must(repository.Find("m", ""))->metrics->statistics(); }
};

TEST_F(DispatcherTest, EachItemComesBackAtItsOwnLengthEncodedOffTheWorker) {
  const Sender sender(dispatcher, {.items = {{1, 0, 0}, {2}, {3, 0}}});
  ASSERT_THAT(sender.Await(), IsOk());
  EXPECT_THAT(sender.codec.replies,
              ElementsAre(ElementsAre(11, 11, 11), ElementsAre(12), ElementsAre(13, 13)));
  EXPECT_NE(sender.codec.encoded_on, device.last_worker.load());
  EXPECT_GT(sender.codec.timings.running, Duration::zero());
}

TEST_F(DispatcherTest, CountsEachResultOnce) {
  EXPECT_THAT(Ask(), IsOkAndHolds(11));
  EXPECT_THAT(Sender(dispatcher, {.items = {{1}, {kPoison}}}).Await(),
              Fails(StatusCode::kInternal));
  EXPECT_THAT(Sender(dispatcher, {.items = {Counting(9)}}).Await(), IsInvalid("at most 8"));
  EXPECT_THAT(Ask("other"), Fails(StatusCode::kNotFound));
  EXPECT_EQ(Counted().succeeded.count, 1);
  EXPECT_EQ(Counted().failed.count, 2);
  EXPECT_EQ(repository.unmatched().statistics().failed.count, 1);
}

TEST_F(DispatcherTest, ACallerThatReadsNothingWaitsAndHoldsUpNobodyElse) {
  std::deque<Sender> unsent = Stall();
  const Sender more(dispatcher, {.reply_bytes = 10 * kMiB});
  EXPECT_THAT(Sender(dispatcher, {.reply_bytes = 10 * kMiB}, /*peer=*/1).Await(), IsOk());
  EXPECT_FALSE(more.answered());
  EXPECT_EQ(dispatcher.memory().waiting, 1);
  unsent.clear();
  EXPECT_THAT(more.Await(), IsOk());
}

TEST_F(DispatcherTest, ARequestThatWaitsForMemoryCanBeCancelled) {
  const std::deque<Sender> unsent = Stall();
  const Sender more(dispatcher, {.reply_bytes = 10 * kMiB});
  more.pending.Cancel();
  EXPECT_THAT(more.Await(), Fails(StatusCode::kCancelled));
  EXPECT_EQ(dispatcher.memory().waiting, 0);
}

TEST_F(DispatcherTest, NeitherItNorAnUnsentReplyKeepsAnOldVersionLoaded) {
  std::deque<Sender> unsent = Stall();
  const Sender more(dispatcher, {.reply_bytes = 10 * kMiB});
  WriteModel("m", /*shift=*/20);
  EXPECT_THAT(manager.Reload(std::nullopt), IsOk());
  unsent.clear();
  ASSERT_THAT(more.Await(), IsOk());
  EXPECT_EQ(more.codec.replies[0][0], 21);
}

TEST_F(DispatcherTest, RequestsPastTheirPartOfTheBudgetAreRefused) {
  device.gate.Close();
  const Sender first(dispatcher, {.bytes = 39 * kMiB});
  const Sender second(dispatcher, {.bytes = 39 * kMiB});
  EXPECT_THAT(Sender(dispatcher, {.bytes = 10 * kMiB}).Await(),
              Fails(StatusCode::kUnavailable, "memory_budget"));
  const Sender another_peers(dispatcher, {.bytes = 10 * kMiB}, /*peer=*/1);
  device.gate.Open();
  for (const Sender* sender : {&first, &second, &another_peers})
    EXPECT_THAT(sender->Await(), IsOk());
  AwaitTrue([&] { return dispatcher.memory().requests < kMiB; });
}

std::vector<std::vector<double>> Numbers(int count) {
  std::vector<std::vector<double>> items(count);
  for (int i = 0; i < count; ++i) items[i] = {1.0 * i};
  return items;
}

TEST_F(DispatcherTest, MoreSlicesThanTheQueueHoldsComeBackInOrder) {
  const Sender sender(dispatcher, {.items = Numbers(20'000), .slice_items = 100});
  ASSERT_THAT(sender.Await(), IsOk());
  ASSERT_EQ(sender.codec.replies.size(), 20'000);
  for (int i = 0; i < 20'000; ++i) ASSERT_EQ(sender.codec.replies[i][0], i + 10);
  EXPECT_EQ(Counted().queued.count, 1);
}

TEST_F(DispatcherTest, ABadItemInTheLastSliceFailsItBeforeAnyRuns) {
  FakeMessage message{.items = Numbers(50), .slice_items = 5};
  message.items.back() = Counting(9);
  EXPECT_THAT(Sender(dispatcher, message).Await(), IsInvalid("at most 8"));
  EXPECT_EQ(Counted().batches, 0);
}

TEST_F(DispatcherTest, AReplyPastTheBudgetStreamsOrIsRefusedBeforeItRuns) {
  FakeMessage message{.items = Numbers(400), .reply_bytes = 400 * kMiB, .slice_items = 1};
  EXPECT_THAT(Sender(dispatcher, message).Await(), IsInvalid("at most 50 of these items"));
  EXPECT_EQ(Counted().batches, 0);
  EXPECT_EQ(dispatcher.limits().count(Limit::kReplyBytes), 1);
  message.streams = true;
  const Sender streamed(dispatcher, message);
  ASSERT_THAT(streamed.Await(), IsOk());
  EXPECT_EQ(streamed.codec.largest_part, 13 * kMiB);
}

TEST_F(DispatcherTest, ASmallRequestPassesLargeOnesThatHoldEverySlowThread) {
  Gate decoding;
  decoding.Close();
  const FakeMessage large{.work_bytes = kMiB, .decoding = &decoding};
  const Sender first(dispatcher, large);
  const Sender second(dispatcher, large);
  decoding.AwaitArrivals(2);
  EXPECT_THAT(Sender(dispatcher, {.work_bytes = kMiB / 4}).Await(), IsOk());
  decoding.Open();
}

TEST_F(DispatcherTest, ATimeoutEndsAWaitForMemory) {
  const std::deque<Sender> unsent = Stall();
  const Sender more(dispatcher,
                    {.reply_bytes = 10 * kMiB, .timeout = std::chrono::milliseconds(5)});
  EXPECT_THAT(more.Await(), Fails(StatusCode::kDeadlineExceeded, "room for its reply"));
  EXPECT_EQ(dispatcher.memory().waiting, 0);
}

TEST(ThreadPoolTest, PeersTakeTurns) {
  Gate gate;
  gate.Close();
  std::vector<PeerId> order;
  {
    ThreadPool pool(1);
    pool.Post(0, [&] { gate.Pass(); });
    gate.AwaitArrivals(1);
    for (const PeerId peer : {1, 1, 1, 2, 3, 2})
      pool.Post(peer, [&, peer] { order.push_back(peer); });
    gate.Open();
  }
  EXPECT_THAT(order, ElementsAre(1, 2, 3, 1, 2, 1));
}

TEST_F(DispatcherTest, AShutdownWaitsUntilEveryReplyHasGoneOut) {
  auto unsent = std::make_unique<Sender>(dispatcher, FakeMessage());
  dispatcher.Close();
  EXPECT_THAT(Ask(), Fails(StatusCode::kUnavailable, "stopping"));
  EXPECT_THAT(unsent->Await(), IsOk());
  std::atomic<bool> sent = false;
  const std::jthread stopper([&] {
    dispatcher.WaitForAll();
    EXPECT_TRUE(sent);
  });
  sent = true;
  unsent.reset();
}

}  // namespace

}  // namespace lengthwise
