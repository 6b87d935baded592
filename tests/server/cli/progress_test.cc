#include "server/cli/progress.h"

#include <sstream>

#include "tests/clock.h"
#include "tests/support.h"

namespace lengthwise {
namespace {

using std::chrono_literals::operator""s;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

TEST(ProgressTest, ASlowStartDoesNotInflateTheTimeLeft) {
  ManualClock clock;
  std::ostringstream out;
  Progress progress(/*total_bytes=*/4010, out, /*redraw=*/false, clock);
  const auto after_five_seconds = [&](int64_t bytes) {
    out.str("");
    clock.now += 5s;
    progress.Advance(bytes);
    progress.DrawIfDue(/*failures=*/0);
    return out.str();
  };
  EXPECT_THAT(after_five_seconds(10), Not(HasSubstr("left")));
  EXPECT_THAT(after_five_seconds(500), EndsWith(", 35 s left\n"));
  EXPECT_THAT(after_five_seconds(500), EndsWith(", 30 s left\n"));
}

}  // namespace

}  // namespace lengthwise
