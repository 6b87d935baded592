#include "client/load.h"

#include <algorithm>
#include <future>
#include <numbers>
#include <utility>

#include "client/report.h"
#include "tests/client/echo_server.h"
#include "tests/support.h"

namespace lengthwise::client {
namespace {

using std::chrono::milliseconds;
using std::chrono::nanoseconds;
using testing::SizeIs;

std::vector<InferRequest> Numbered(int64_t count) {
  std::vector<InferRequest> requests(count, {.model = "text"});
  for (int64_t i = 0; i < count; ++i) requests[i].inputs["x"] = MakeTensor<int64_t>({}, {i});
  return requests;
}

// Runs `plan` against a server that answers nothing until `held` calls are waiting.
LoadResult RunHeld(EchoServer& server, int held, const LoadPlan& plan) {
  auto result =
      std::async(std::launch::async, [&] { return RunLoad(*server.Connect(), Numbered(3), plan); });
  server.WaitForCalls(held);
  server.Release();
  return result.get();
}

TEST(LoadTest, ClosedLoopKeepsItsConcurrency) {
  EchoServer server({.hold = true});
  const LoadResult result = RunHeld(server, 5, {.concurrency = 5, .count = 100});
  EXPECT_EQ(server.most_in_flight(), 5);
  EXPECT_EQ(server.calls(), 100);
  EXPECT_THAT(result.latencies, SizeIs(100));
  EXPECT_TRUE(std::ranges::is_sorted(result.latencies));
}

TEST(LoadTest, OpenLoopSendsWithoutWaitingForAnswers) {
  EchoServer server({.hold = true});
  EXPECT_THAT(RunHeld(server, 20, {.rate = 20'000, .count = 20}).latencies, SizeIs(20));
  EXPECT_EQ(server.most_in_flight(), 20);
}

TEST(LoadTest, OpenLoopCountsLatencyFromTheSchedule) {
  const EchoServer server;
  const LoadResult result = RunLoad(*server.Connect(), Numbered(1), {.rate = 1000, .count = 1});
  EXPECT_EQ(result.latencies.at(0), result.elapsed - Arrivals(1000, 0).Next());
}

TEST(LoadTest, OpenLoopSendsWhatIsDueWithinTheDuration) {
  Arrivals arrivals(10'000, 5);
  int due = 0;
  while (arrivals.Next() < milliseconds(5)) ++due;
  const EchoServer server;
  const LoadPlan plan{.rate = 10'000, .duration = milliseconds(5), .seed = 5};
  EXPECT_EQ(RunLoad(*server.Connect(), Numbered(1), plan).requests, due);
}

TEST(LoadTest, KeepsEachReplyInItsRequestsPlace) {
  const EchoServer server;
  std::vector<InferRequest> requests = Numbered(10);
  requests[0].model.clear();
  const LoadResult result =
      RunLoad(*server.Connect(), requests, {.concurrency = 4, .count = 25, .keep_replies = true});
  EXPECT_EQ(result.failures.at(absl::StatusCode::kInvalidArgument).count, 3);
  EXPECT_FALSE(result.replies.at(0));
  for (size_t i = 1; i < requests.size(); ++i) {
    EXPECT_EQ(result.replies.at(i).value().at("x").bytes, requests[i].inputs.at("x").bytes);
  }
}

TEST(ArrivalsTest, GapsAreExponentialAtTheRate) {
  constexpr int kCount = 50'000;
  Arrivals arrivals(1000, 1);
  nanoseconds time{0};
  int above_mean = 0;
  for (int i = 0; i < kCount; ++i) {
    const nanoseconds before = std::exchange(time, arrivals.Next());
    above_mean += time - before > milliseconds(1) ? 1 : 0;
  }
  EXPECT_NEAR(time / milliseconds(1), kCount, 0.02 * kCount);
  EXPECT_NEAR(above_mean, kCount / std::numbers::e, 0.01 * kCount);
}

TEST(ReportTest, PercentileIsTheNearestRank) {
  std::vector<nanoseconds> sorted = {nanoseconds(1)};
  EXPECT_EQ(Percentile(sorted, 50).count(), 1);
  for (int i = 2; i <= 100; ++i) sorted.emplace_back(i);
  EXPECT_EQ(Percentile(sorted, 50).count(), 50);
  EXPECT_EQ(Percentile(sorted, 99).count(), 99);
  sorted.emplace_back(101);
  EXPECT_EQ(Percentile(sorted, 99).count(), 100);
  EXPECT_EQ(Percentile(sorted, 100).count(), 101);
}

TEST(ReportTest, CountsOnlySuccessesInThroughput) {
  const LoadResult result{
      .requests = 5,
      .elapsed = milliseconds(500),
      .latencies = {milliseconds(1), milliseconds(3)},
      .failures = {{absl::StatusCode::kUnavailable, {.count = 3, .first_message = "full"}}}};
  EXPECT_EQ(FormatJsonReport(result),
            R"({"requests":5,"errors":3,"errors_by_code":{"UNAVAILABLE":3},"seconds":0.5,)"
            R"("requests_per_second":4.0,"p50_ms":1.0,"p90_ms":3.0,"p99_ms":3.0,)"
            "\"max_ms\":3.0}\n");
  EXPECT_EQ(FormatSummary(result),
            "requests    5 in 0.50 s\n"
            "throughput  4.0 requests/s\n"
            "latency ms  p50 1.00  p90 3.00  p99 3.00  max 3.00\n"
            "errors      3\n"
            "  3 UNAVAILABLE, the first: full\n");
}

}  // namespace
}  // namespace lengthwise::client
