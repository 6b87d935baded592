#include "client/commands.h"

#include <algorithm>
#include <sstream>

#include "tests/client/echo_server.h"
#include "tests/support.h"

namespace lengthwise::client {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

constexpr const char* kRequest = R"({"input_ids":[5,6]})";

class CommandsTest : public testing::Test {
 protected:
  absl::Status Infer(const EchoServer& server, const InferFlags& flags) {
    return RunInfer(server.options(), flags, out, notes);
  }

  absl::Status Bench(const EchoServer& server, const BenchFlags& flags) {
    return RunBench(server.options(), flags, out);
  }

  std::ostringstream out;
  std::ostringstream notes;
};

TEST_F(CommandsTest, InferUsesTheOnlyModel) {
  EXPECT_THAT(Infer(EchoServer(), {.data = R"({"input_ids": [[5, 6]], "mask": [[1, 0]]})"}),
              IsOk());
  EXPECT_EQ(out.str(), "{\"input_ids\":[[5,6]],\"mask\":[[true,false]]}\n");
  EXPECT_EQ(notes.str(), "");
}

TEST_F(CommandsTest, RequestsCarryThePriority) {
  EXPECT_EQ(MakeRequest(TextModel(), {.priority = 2}, {}).priority, 2);
}

TEST_F(CommandsTest, StatusListsEveryAddressAndFailsIfOneIsNotReady) {
  const EchoServer starting({.ready = false});
  const EchoServer ready;
  EXPECT_THAT(
      RunStatus({.address = starting.options().address + "," + ready.options().address}, out),
      Fails(StatusCode::kUnavailable, starting.options().address));
  EXPECT_THAT(out.str(), HasSubstr(ready.options().address + ": ready"));
}

TEST_F(CommandsTest, BenchNeverRetries) {
  const EchoServer server({.models = {TextModel()}, .failure = absl::UnavailableError("full")});
  EXPECT_FALSE(
      RunBench({.address = server.options().address, .retries = 3}, {.count = 2}, out).ok());
  EXPECT_EQ(server.calls(), 2);
}

TEST_F(CommandsTest, InferNeedsANameAmongSeveralModels) {
  const EchoServer server({.models = {TextModel()}, .loading = {"audio"}});
  EXPECT_THAT(Infer(server, {.data = kRequest}), IsInvalid("--model with one of: audio, text"));
  EXPECT_THAT(Infer(server, {.request = {.model = "text"}, .data = kRequest}), IsOk());
  EXPECT_THAT(Infer(EchoServer(EchoOptions{}), {}), Fails(StatusCode::kNotFound, "no models"));
}

TEST_F(CommandsTest, InferReadsAFileOfSeveralLinesAndWarnsOfACut) {
  const ScratchFile file("\xEF\xBB\xBF{\r\n  \"input_ids\": [5,\r\n 6]\r\n}\r\n");
  const EchoServer server({.models = {TextModel()}, .truncated = true});
  EXPECT_THAT(Infer(server, {.file = file.path()}), IsOk());
  EXPECT_EQ(out.str(), std::string(kRequest) + "\n");
  EXPECT_THAT(notes.str(), HasSubstr("was cut"));
}

TEST_F(CommandsTest, InferExplainsBadInput) {
  const EchoServer server;
  EXPECT_THAT(Infer(server, {.data = R"({"input_id":[5]})"}), IsInvalid("mean 'input_ids'?"));
  EXPECT_THAT(Infer(server, {.data = "[5]"}), IsInvalid(R"(an object such as {"input_ids":)"));
  EXPECT_THAT(Infer(server, {.data = R"({"input_ids":[5.5]})"}),
              IsInvalid("input 'input_ids': element [0]"));
  EXPECT_THAT(Infer(server, {.file = ScratchFile("\n").path()}), IsInvalid("is empty"));
  EXPECT_THAT(Infer(server, {.file = ScratchFile("{\n\n\n]").path()}), IsInvalid("line 4"));
  EXPECT_EQ(server.calls(), 0);
}

TEST_F(CommandsTest, StatusListsModelsAndFailsUnlessReady) {
  const EchoServer server({.models = {TextModel()}, .loading = {"audio"}, .ready = false});
  EXPECT_THAT(RunStatus(server.options(), out), Fails(StatusCode::kUnavailable, "not ready"));
  EXPECT_EQ(out.str(), "echo 7 at " + server.options().address + R"(: not ready

text, version 1: READY
  input   input_ids  int64  (b, l_tok)  5..9
  input   mask  bool  (b, l_tok)  optional
  output  input_ids  int64  [-1, -1]
  device: cpu
  length.l_tok: 1..512

audio, version 1: LOADING, warming up
)");
  EXPECT_THAT(RunStatus(EchoServer().options(), out), IsOk());
}

TEST_F(CommandsTest, BenchSendsAFileOnceAndSavesTheReplies) {
  const ScratchFile requests("{\"input_ids\":[5]}\n\n{\"input_ids\":[6,7]}\n");
  const ScratchFile replies;
  const EchoServer server;
  EXPECT_THAT(Bench(server, {.requests_file = requests.path(),
                             .warmup = 3,
                             .save_replies = replies.path(),
                             .json = true}),
              IsOk());
  EXPECT_EQ(server.calls(), 5);
  EXPECT_THAT(out.str(), HasSubstr(R"({"requests":2,"errors":0,"errors_by_code":{},)"));
  EXPECT_EQ(replies.Read(), R"({"index":0,"outputs":{"input_ids":[5]}}
{"index":1,"outputs":{"input_ids":[6,7]}}
)");
}

TEST_F(CommandsTest, BenchReplaysTheRequestsThatItSaved) {
  const ScratchFile requests;
  const ScratchFile first;
  const ScratchFile second;
  const EchoServer server;
  ASSERT_THAT(
      Bench(server, {.count = 20, .save_requests = requests.path(), .save_replies = first.path()}),
      IsOk());
  ASSERT_THAT(Bench(server, {.requests_file = requests.path(), .save_replies = second.path()}),
              IsOk());
  EXPECT_EQ(std::ranges::count(first.Read(), '\n'), 20);
  EXPECT_EQ(first.Read(), second.Read());
}

TEST_F(CommandsTest, BenchReportsAndThenFailsIfRequestsDid) {
  const EchoServer server({.models = {TextModel()}, .failure = absl::UnavailableError("full")});
  EXPECT_THAT(Bench(server, {.count = 4, .json = true}),
              Fails(StatusCode::kUnavailable, "4 of 4 requests failed, for example: full"));
  EXPECT_THAT(out.str(), HasSubstr(R"({"UNAVAILABLE":4})"));
  EXPECT_THAT(out.str(), HasSubstr(R"("p99_ms":null)"));
}

TEST_F(CommandsTest, BenchChecksEverythingBeforeItSends) {
  const EchoServer server;
  const ScratchFile file(std::string(kRequest) + "\n\n{\"input_ids\":[5,]}\n");
  EXPECT_THAT(Bench(server, {.concurrency = 0}), IsInvalid("--concurrency"));
  EXPECT_THAT(Bench(server, {.rate = 0}), IsInvalid("--rate"));
  EXPECT_THAT(Bench(server, {.count = 0}), IsInvalid("--count"));
  EXPECT_THAT(Bench(server, {.warmup = -1}), IsInvalid("--warmup"));
  EXPECT_THAT(Bench(server, {.requests_file = file.path()}), IsInvalid(":3: not valid JSON"));
  EXPECT_THAT(Bench(server, {.requests_file = ScratchFile().path()}), IsInvalid("is empty"));
  EXPECT_THAT(Bench(server, {.requests_file = file.path(), .save_replies = file.path()}),
              IsInvalid("a file of their own"));
  EXPECT_THAT(Bench(server, {.save_replies = file.path() + "/replies"}),
              Fails(StatusCode::kFailedPrecondition, "cannot write"));
  EXPECT_EQ(server.calls(), 0);
}

TEST(ParseDurationTest, TakesUnitsOrPlainSeconds) {
  EXPECT_THAT(ParseDuration("250ms"), IsOkAndHolds(std::chrono::milliseconds(250)));
  EXPECT_THAT(ParseDuration("1.5"), IsOkAndHolds(std::chrono::milliseconds(1500)));
  for (const char* text : {"", "0", "-1s", "inf", "5 minutes"}) {
    EXPECT_THAT(ParseDuration(text), IsInvalid("such as 250ms")) << text;
  }
}

}  // namespace
}  // namespace lengthwise::client
