#include "client/attempts.h"

#include <vector>

#include "tests/support.h"

namespace lengthwise::client {
namespace {

using std::chrono::milliseconds;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr Attempts::TimePoint kStart;

// The milliseconds before each further try, if every try fails at once with `status`.
std::vector<int64_t> Waits(Attempts attempts, double jitter = 1,
                           const absl::Status& status = absl::UnavailableError("full")) {
  std::vector<int64_t> waits;
  Attempts::TimePoint now = kStart;
  while (const auto next = attempts.After(status, now, jitter)) {
    waits.push_back((*next - now) / milliseconds(1));
    now = *next;
  }
  return waits;
}

TEST(AttemptsTest, WaitsDoubleUpToALimit) {
  EXPECT_THAT(Waits({.retries = 7}), ElementsAre(100, 200, 400, 800, 1600, 2000, 2000));
  EXPECT_THAT(Waits({.retries = 2}, /*jitter=*/0), ElementsAre(50, 100));
  EXPECT_EQ(Waits({.retries = 5000}).back(), 2000);
}

TEST(AttemptsTest, WaitsOnlyOnceEveryServerHasFailed) {
  EXPECT_THAT(Waits({.servers = 3, .retries = 1}), ElementsAre(0, 0, 100, 0, 0));
}

TEST(AttemptsTest, RetriesOnlyUnavailableAndOnlyIfAsked) {
  EXPECT_THAT(Waits({.servers = 3}), IsEmpty());
  EXPECT_THAT(Waits({.retries = 3}, 1, absl::DeadlineExceededError("late")), IsEmpty());
  EXPECT_THAT(Waits({.retries = 3}, 1, absl::InternalError("failed")), IsEmpty());
}

TEST(AttemptsTest, DoesNotWaitIntoTheDeadline) {
  EXPECT_THAT(Waits({.retries = 9, .deadline = kStart + milliseconds(300)}), ElementsAre(100));
  EXPECT_THAT(Waits({.retries = 9, .deadline = kStart + milliseconds(301)}), ElementsAre(100, 200));
}

}  // namespace
}  // namespace lengthwise::client
