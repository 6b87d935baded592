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
  EXPECT_NE(sender.codec.encoded_on, std::this_thread::get_id());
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
