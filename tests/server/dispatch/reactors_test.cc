// The test's own threads stand in for a transport's.
#include <deque>
#include <random>

#include "server/dispatch/stream_reactor.h"
#include "server/dispatch/unary_reactor.h"
#include "tests/server/dispatch/fixtures.h"

namespace lengthwise {
namespace {

using absl::StatusCode;

class FakeUnary final : public UnaryReactor {
 public:
  FakeUnary(Dispatcher& dispatcher, Intake& intake, PeerId peer, FakeMessage message,
            TimePoint deadline = kNever)
      : UnaryReactor(dispatcher, intake, {.peer = peer, .deadline = deadline}),
        codec(std::move(message)) {}

  // Reads the message if the call asks for it, and returns how it ends.
  absl::Status Complete() {
    AwaitTrue([&] { return reading_ || ended_; });
    if (reading_) MessageRead(&codec, /*bytes=*/100);
    AwaitTrue([&] { return ended_.load(); });
    return status_;
  }

  FakeCodec codec;

 private:
  void BeginRead() override { reading_ = true; }

  void End(const absl::Status& status) override {
    status_ = status;
    EXPECT_FALSE(ended_.exchange(true));
  }

  std::atomic<bool> reading_ = false;
  std::atomic<bool> ended_ = false;
  absl::Status status_;
};

class FakeStream final : public StreamReactor {
 public:
  using StreamReactor::StreamReactor;

  // Each of these does one step if the stream has asked for it, and says whether it had.
  bool Send(std::optional<FakeMessage> message) {
    if (!reading_.exchange(false)) return false;
    MessageRead(message ? std::make_unique<FakeCodec>(*std::move(message)) : nullptr);
    return true;
  }

  bool Receive() {
    if (!writing_.exchange(false)) return false;
    MessageWritten(/*ok=*/true);
    return true;
  }

  // Sends 1, 2, 3 and so on, as far as the stream reads, and receives every reply.
  absl::Status Converse(int count, const std::function<FakeMessage(int)>& message) {
    const std::jthread receiver([&] {
      while (!ended_) Receive() ? void() : std::this_thread::yield();
    });
    for (int sent = 0; !ended_;) {
      if (Send(sent < count ? std::optional(message(sent + 1)) : std::nullopt)) {
        ++sent;
      } else {
        std::this_thread::yield();
      }
    }
    return status_;
  }

  std::vector<absl::StatusOr<double>> replies;

 private:
  void BeginRead() override { EXPECT_FALSE(reading_.exchange(true)); }

  void BeginWrite(Codec& message, const absl::Status& status) override {
    replies.emplace_back(status.ok() ? static_cast<FakeCodec&>(message).replies[0][0]
                                     : absl::StatusOr<double>(status));
    EXPECT_FALSE(writing_.exchange(true));
  }

  void End(const absl::Status& status) override {
    status_ = status;
    EXPECT_FALSE(ended_.exchange(true));
  }

  std::atomic<bool> reading_ = false;
  std::atomic<bool> writing_ = false;
  std::atomic<bool> ended_ = false;
  absl::Status status_;
};

class ReactorsTest : public ServingTest {
 protected:
  void SetUp() override { Start(); }

  void TearDown() override {
    for (const std::shared_ptr<FakeStream>& stream : std::exchange(streams_, {})) stream->Release();
    dispatcher.WaitForAll();
    EXPECT_EQ(dispatcher.memory().requests + dispatcher.memory().replies, 0);
  }

  FakeStream& OpenStream(bool errors_end_it = false) {
    FakeStream& stream = *streams_.emplace_back(
        std::make_shared<FakeStream>(dispatcher, Caller{.peer = streams_.size()}, errors_end_it));
    stream.Start(absl::OkStatus());
    return stream;
  }

  // Every seventh is poison.
  static FakeMessage Numbered(int number) {
    return {.items = {{number % 7 == 0 ? kPoison : number}}, .reply_bytes = number % 5 * kMiB};
  }

  Intake intake{budget};  // NOLINT(readability-identifier-naming): the tests' own knob.

 private:
  std::vector<std::shared_ptr<FakeStream>> streams_;
};

TEST_F(ReactorsTest, ARefusedCallIsNeverRead) {
  FakeUnary call(dispatcher, intake, /*peer=*/0, {});
  call.Start(absl::UnauthenticatedError("no token"));
  EXPECT_THAT(call.Complete(), Fails(StatusCode::kUnauthenticated));
  EXPECT_EQ(repository.unmatched().statistics().failed.count, 1);
}

TEST_F(ReactorsTest, EachUnaryCallEndsOnceWhereverACancelFindsIt) {
  std::atomic<int> answered = 0;
  const auto client = [&](uint32_t seed) {
    std::mt19937 random(seed);
    for (int number = 1; number <= 150; ++number) {
      // Two of these replies are more than a peer may hold.
      FakeUnary call(dispatcher, intake, seed % 2,
                     {.items = {{1.0 * number}}, .reply_bytes = 45 * kMiB});
      call.Start(absl::OkStatus());
      std::jthread canceller;
      if (random() % 3 == 0) canceller = std::jthread([&] { call.Cancel(); });
      const absl::Status status = call.Complete();
      EXPECT_TRUE(status.ok() ? call.codec.replies[0][0] == number + 10
                              : absl::IsCancelled(status) && canceller.joinable())
          << "seed " << seed << ": " << status;
      answered += status.ok() ? 1 : 0;
    }
  };
  {
    std::vector<std::jthread> clients(10);
    for (uint32_t seed = 0; seed < clients.size(); ++seed)
      clients[seed] = std::jthread(client, seed);
  }
  EXPECT_GT(answered, 900);
}

TEST_F(ReactorsTest, AStreamAnswersInOrderAndOutlivesErrors) {
  FakeStream& stream = OpenStream();
  ASSERT_THAT(stream.Converse(300, Numbered), IsOk());
  ASSERT_EQ(stream.replies.size(), 300);
  for (int number = 1; number <= 300; ++number) {
    EXPECT_EQ(stream.replies[number - 1].value_or(0), number % 7 == 0 ? 0 : number + 10);
  }
}

TEST_F(ReactorsTest, OrEndsWithTheFirstIfItAsks) {
  FakeStream& stream = OpenStream(/*errors_end_it=*/true);
  EXPECT_THAT(stream.Converse(300, Numbered), Fails(StatusCode::kInternal, "poison"));
  EXPECT_EQ(stream.replies.size(), 6);
}

TEST_F(ReactorsTest, AStreamStopsReadingBeforeItsRepliesHaveBeenMade) {
  device.gate.Close();
  FakeStream& stream = OpenStream();
  int sent = 0;
  while (stream.Send(FakeMessage{.reply_bytes = 2 * kMiB})) ++sent;
  EXPECT_EQ(sent, 32);
  device.gate.Open();
  EXPECT_THAT(stream.Converse(0, Numbered), IsOk());
  EXPECT_EQ(stream.replies.size(), 32);
}

// Were the later ones read, they would take the memory that the first needs, and never be sent.
TEST_F(ReactorsTest, AStreamReadsOnOnlyOnceItsLastRequestHasRoom) {
  Gate decoding;
  decoding.Close();
  FakeStream& stream = OpenStream();
  const FakeMessage quick{.reply_bytes = 40 * kMiB};
  ASSERT_TRUE(stream.Send(
      FakeMessage{.reply_bytes = 45 * kMiB, .work_bytes = kMiB, .decoding = &decoding}));
  EXPECT_FALSE(stream.Send(quick));
  decoding.Open();
  EXPECT_THAT(stream.Converse(5, [&](int /*number*/) { return quick; }), IsOk());
  EXPECT_EQ(stream.replies.size(), 6);
}

TEST_F(ReactorsTest, ACallThatExpiresBeforeItIsReadIsCounted) {
  std::deque<FakeUnary> calls;
  for (int i = 0; i < 20; ++i)
    calls.emplace_back(dispatcher, intake, /*peer=*/0, FakeMessage(), TimePoint())
        .Start(absl::OkStatus());
  calls.back().Cancel();
  EXPECT_EQ(repository.unmatched().statistics().failed.count, 1);
  for (FakeUnary& call : calls) EXPECT_THAT(call.Complete(), Fails(StatusCode::kDeadlineExceeded));
}

TEST_F(ReactorsTest, ACancelEndsAStreamWhereverItFindsIt) {
  for (int round = 0; round < 30; ++round) {
    FakeStream& stream = OpenStream();
    std::atomic<int> reached = 0;
    const std::jthread canceller([&] {
      AwaitTrue([&] { return reached > round; });
      stream.Cancel();
    });
    EXPECT_THAT(stream.Converse(1'000'000, [&](int number) { return Numbered(reached = number); }),
                Fails(StatusCode::kCancelled));
  }
}

}  // namespace

}  // namespace lengthwise
