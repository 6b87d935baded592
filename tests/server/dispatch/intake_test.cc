#include "server/dispatch/intake.h"

#include <algorithm>
#include <deque>

#include "tests/clock.h"
#include "tests/support.h"

namespace lengthwise {
namespace {

using std::chrono_literals::operator""ns;
using std::chrono_literals::operator""s;

constexpr int64_t kMiB = int64_t{1} << 20;

class IntakeTest : public testing::Test {
 protected:
  struct Reader final : Intake::Reader {
    void BeginRead() override { reading = true; }

    PeerId peer = 0;
    bool reading = false;
  };

  // Returns how many were not refused.
  int Arrive(int count, PeerId first_peer, int peers = 1) {
    int entered = 0;
    for (int i = 0; i < count; ++i) {
      Reader& reader = readers.emplace_back();
      reader.peer = first_peer + i % peers;
      entered += intake.Enter(reader, reader.peer).ok() ? 1 : 0;
    }
    return entered;
  }

  int64_t Reading() const { return std::ranges::count(readers, true, &Reader::reading); }

  int64_t Reading(PeerId peer) const {
    return std::ranges::count_if(
        readers, [&](const Reader& each) { return each.reading && each.peer == peer; });
  }

  void FinishOldest(int64_t bytes) {
    Reader& reader = *std::ranges::find(readers, true, &Reader::reading);
    reader.reading = false;
    intake.Leave(reader, bytes);
  }

  void Pass(Duration time) {
    intake.PassStalledReads();
    clock.now += time;
    intake.PassStalledReads();
  }

  // NOLINTBEGIN(readability-identifier-naming): the tests' own knobs.
  ManualClock clock;
  Intake intake{{.part = 260 * kMiB, .max_message_bytes = 8 * kMiB}, clock};  // Eight fit.
  std::deque<Reader> readers;
  // NOLINTEND(readability-identifier-naming)
};

TEST_F(IntakeTest, LargeMessagesAreReadAFewAtATimeAndAllInTheEnd) {
  EXPECT_EQ(Arrive(300, /*first_peer=*/0, /*peers=*/50), 300);
  for (int left = 300; left > 0; --left) {
    ASSERT_LE(Reading(), 8);
    ASSERT_GT(Reading(), 0) << left;
    FinishOldest(8 * kMiB);
  }
  EXPECT_EQ(Reading(), 0);
}

TEST_F(IntakeTest, SmallOnesWidenTheWindowUntilALargeOneComes) {
  Arrive(800, /*first_peer=*/0, /*peers=*/50);
  for (int i = 0; i < 200; ++i) FinishOldest(1000);
  const int64_t widened = Reading();
  EXPECT_EQ(widened, 260 / 8) << "it stays within the part, even if all are of the largest size";
  FinishOldest(8 * kMiB);
  EXPECT_EQ(Reading(), widened - 1);
}

TEST_F(IntakeTest, OnlySoManyWaitButEachPeerMayHaveOne) {
  const int entered = Arrive(5000, /*first_peer=*/0, /*peers=*/2);
  EXPECT_LT(entered * intake.prefetch_bytes(), 65 * kMiB);
  EXPECT_EQ(Arrive(2, /*first_peer=*/2), 1);
  EXPECT_TRUE(intake.Abandon(readers[entered - 1]));
  EXPECT_FALSE(intake.Abandon(readers.front()));
}

TEST_F(IntakeTest, OneFrozenPeerHoldsUpNoOther) {
  Arrive(600, /*first_peer=*/0);
  Arrive(1, /*first_peer=*/1);
  EXPECT_EQ(Reading(1), 1);
}

TEST_F(IntakeTest, SeveralHoldUpOthersForASecondAndThenNoMore) {
  Arrive(600, /*first_peer=*/0, /*peers=*/2);
  Arrive(1, /*first_peer=*/2);
  Pass(1s - 1ns);
  EXPECT_EQ(Reading(2), 0);
  Pass(1ns);
  EXPECT_EQ(Reading(2), 1);
  Arrive(1, /*first_peer=*/3);
  EXPECT_EQ(Reading(3), 1);

  // Reads that are only slow must not pile up.
  EXPECT_EQ(Reading(0), 8);
  Pass(1s);
  EXPECT_EQ(Reading(0), 8);
  Pass(1s);
  EXPECT_EQ(Reading(0), 12);
}

}  // namespace

}  // namespace lengthwise
