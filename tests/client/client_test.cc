#include "lengthwise/client.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <future>

#include "tests/client/echo_server.h"
#include "tests/support.h"

namespace lengthwise::client {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Key;
using Result = absl::StatusOr<InferReply>;

InferRequest Tokens() {
  return {.model = "text", .inputs = {{"input_ids", MakeTensor<int64_t>({3}, {5, 6, 7})}}};
}

std::string Both(const EchoServer& first, const EchoServer& second) {
  return first.options().address + ", " + second.options().address;
}

struct Started {
  Call call;
  std::future<Result> result;
};

Started Start(Client& client, const InferRequest& request) {
  std::promise<Result> promise;
  std::future<Result> result = promise.get_future();
  auto done = [promise = std::move(promise)](Result reply) mutable {
    promise.set_value(std::move(reply));
  };
  return {.call = client.InferAsync(request, std::move(done)).value(), .result = std::move(result)};
}

TEST(ClientTest, InTheChildOfAForkEveryCallIsRefused) {
  const EchoServer server;
  std::unique_ptr<Client> client = server.Connect();
  ASSERT_THAT(client->Infer(Tokens()).status(), IsOk());
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const bool refused =
        absl::IsFailedPrecondition(client->Infer(Tokens()).status()) &&
        absl::IsFailedPrecondition(client->InferAsync(Tokens(), [](const Result&) {}).status()) &&
        absl::IsFailedPrecondition(client->IsReady().status()) &&
        absl::IsFailedPrecondition(Client::Create(server.options()).status());
    client.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(client->Infer(Tokens()).status(), IsOk());
}

TEST(ClientTest, AnAsynchronousCallGoesInPartsOnlyIfItIsTooLarge) {
  const ModelInfo model{.name = "text",
                        .inputs = {{.name = "input_ids", .dtype = DType::kInt64, .dims = {-1, -1}}},
                        .properties = {{"input.input_ids.shape", "(b, l_t)"}}};
  const EchoOptions refusing_once{
      .models = {model}, .failure = absl::ResourceExhaustedError("no"), .failing_calls = 1};
  const InferRequest rows{.model = "text",
                          .inputs = {{"input_ids", MakeTensor<int64_t>({5, 1}, {1, 2, 3, 4, 5})}}};
  const EchoServer server(refusing_once);
  const Result reply = Start(*server.Connect(), rows).result.get();
  ASSERT_THAT(reply.status(), IsOk());
  EXPECT_EQ(reply->outputs.at("input_ids").bytes, rows.inputs.at("input_ids").bytes);
  EXPECT_EQ(server.calls(), 1 + 3);

  const EchoServer other(refusing_once);
  EXPECT_THAT(other.Connect()->Infer(Tokens()).status(),
              Fails(StatusCode::kResourceExhausted, "no"));
  EXPECT_EQ(other.calls(), 1);
}

TEST(ClientTest, PassesATraceOn) {
  const EchoServer server;
  InferRequest request = Tokens();
  request.traceparent = "00-ab-cd-01";
  EXPECT_EQ(server.Connect()->Infer(request).value().parameters.at("traceparent"),
            Parameter(request.traceparent));
  request.tracestate = "a\nb";
  EXPECT_THAT(server.Connect()->Infer(request).status(),
              Fails(StatusCode::kInvalidArgument, "tracestate"));
}

TEST(ClientTest, CarriesTensorsAndLabelsBothWays) {
  const EchoServer server;
  InferRequest request = Tokens();
  request.version = "2";
  request.id = "first";
  request.inputs["frames"] = MakeTensor<float>({2, 1}, {0.5F, -1});

  const InferReply reply = server.Connect()->Infer(request).value();

  EXPECT_EQ(reply.model, "text");
  EXPECT_EQ(reply.version, "2");
  EXPECT_EQ(reply.id, "first");
  EXPECT_FALSE(reply.truncated());
  EXPECT_THAT(Elements<int64_t>(reply.outputs.at("input_ids")), IsOkAndHolds(ElementsAre(5, 6, 7)));
  EXPECT_THAT(Elements<float>(reply.outputs.at("frames")), IsOkAndHolds(ElementsAre(0.5F, -1)));
  EXPECT_THAT(reply.outputs.at("frames").dims, ElementsAre(2, 1));
}

TEST(ClientTest, AsksForChosenOutputsAndInsistsOnThem) {
  const EchoServer server;
  InferRequest request = Tokens();
  request.inputs["mask"] = MakeTensor<bool>({1}, {true});
  request.outputs = {"mask"};
  EXPECT_THAT(server.Connect()->Infer(request).value().outputs, ElementsAre(Key("mask")));
  request.outputs = {"other"};
  EXPECT_THAT(server.Connect()->Infer(request), Fails(StatusCode::kInternal, "'other' is missing"));
}

TEST(ClientTest, ReportsTruncation) {
  const EchoServer server({.truncated = true});
  EXPECT_TRUE(server.Connect()->Infer(Tokens()).value().truncated());
}

TEST(ClientTest, TakesRepliesOverGrpcsDefaultLimit) {
  const EchoServer server;
  const HostTensor large = MakeTensor<float>({2048, 768}, std::vector<float>(2048 * 768, 1));
  const Result reply = server.Connect()->Infer({.model = "text", .inputs = {{"x", large}}});
  ASSERT_THAT(reply, IsOk());
  EXPECT_TRUE(reply->outputs.at("x").bytes == large.bytes);
}

TEST(ClientTest, PassesOnTheServersError) {
  const absl::Status full = absl::UnavailableError("the queue is full");
  const EchoServer server({.failure = full});
  const auto client = server.Connect();
  EXPECT_EQ(client->Infer(Tokens()).status(), full);
  EXPECT_EQ(Start(*client, Tokens()).result.get().status(), full);
}

TEST(ClientTest, RefusesMalformedReplies) {
  for (const Fault fault : {Fault::kShortBytes, Fault::kNoRaw, Fault::kNegativeSize,
                            Fault::kOddType, Fault::kOutputTwice}) {
    const EchoServer server({.fault = fault});
    EXPECT_THAT(server.Connect()->Infer(Tokens()), Fails(StatusCode::kInternal, "malformed"))
        << "fault " << static_cast<int>(fault);
  }
}

TEST(ClientTest, RefusesBadRequestsWithoutSendingThem) {
  const EchoServer server;
  const auto client = server.Connect();
  InferRequest request = Tokens();
  request.inputs["input_ids"].dims = {4};
  EXPECT_THAT(client->Infer(request), IsInvalid("input 'input_ids': shape [4] needs 4 elements"));
  EXPECT_THAT(client->InferAsync(request, [](const Result&) { FAIL(); }), IsInvalid("shape [4]"));
  EXPECT_THAT(client->InferAsync(Tokens(), nullptr), IsInvalid("callback"));
  EXPECT_THAT(client->Infer({}), IsInvalid("names no model"));
  EXPECT_EQ(server.calls(), 0);
}

TEST(ClientTest, GivesUpAtTheTimeout) {
  const EchoServer server({.hold = true});
  InferRequest request = Tokens();
  request.timeout = std::chrono::milliseconds(1);
  EXPECT_THAT(server.Connect()->Infer(request), Fails(StatusCode::kDeadlineExceeded));
}

TEST(ClientTest, LongestTimeoutDoesNotOverflow) {
  const EchoServer server;
  InferRequest request = Tokens();
  request.timeout = std::chrono::nanoseconds::max();
  EXPECT_THAT(server.Connect()->Infer(request), IsOk());
}

TEST(ClientTest, CancelsOneCallAndLeavesTheOther) {
  EchoServer server({.hold = true});
  const auto client = server.Connect();
  Started cancelled = Start(*client, Tokens());
  Started kept = Start(*client, Tokens());
  server.WaitForCalls(2);

  cancelled.call.Cancel();
  EXPECT_THAT(cancelled.result.get(), Fails(StatusCode::kCancelled));
  server.Release();
  EXPECT_THAT(kept.result.get(), IsOk());
}

TEST(ClientTest, DestructorCancelsCallsAndWaitsForTheirCallbacks) {
  EchoServer server({.hold = true});
  std::unique_ptr<Client> owner = server.Connect();
  Client& client = *owner;
  std::atomic<int> finished = 0;
  const auto done = [&](const Result& reply) {
    EXPECT_THAT(reply, Fails(StatusCode::kCancelled));
    EXPECT_THAT(client.InferAsync(Tokens(), [](const Result&) { FAIL(); }),
                Fails(StatusCode::kCancelled));
    ++finished;
  };
  Call last;
  for (int i = 0; i < 8; ++i) last = client.InferAsync(Tokens(), done).value();
  server.WaitForCalls(8);

  owner.reset();

  EXPECT_EQ(finished, 8);
  last.Cancel();
}

TEST(ClientTest, CallbackMayDestroyItsClient) {
  EchoServer server({.hold = true});
  std::unique_ptr<Client> owner = server.Connect();
  Started other = Start(*owner, Tokens());
  const Call call = owner->InferAsync(Tokens(), [&](const Result&) { owner.reset(); }).value();
  server.WaitForCalls(2);

  call.Cancel();

  EXPECT_THAT(other.result.get(), Fails(StatusCode::kCancelled));
}

TEST(ClientTest, SpreadsCallsOverItsConnections) {
  const EchoServer server;
  const auto client = Client::Create({.address = server.options().address, .connections = 3});
  for (int i = 0; i < 6; ++i) ASSERT_THAT((*client)->Infer(Tokens()), IsOk());
  EXPECT_EQ(server.connections(), 3);
}

TEST(ClientTest, TakesTurnsOnItsAddresses) {
  const EchoServer first;
  const EchoServer second;
  const auto client = Client::Create({.address = Both(first, second), .connections = 2}).value();
  for (int i = 1; i <= 4; ++i) {
    ASSERT_THAT(client->Infer(Tokens()), IsOk());
    EXPECT_EQ(first.calls(), i);
    ASSERT_THAT(Start(*client, Tokens()).result.get(), IsOk());
    EXPECT_EQ(second.calls(), i);
  }
  EXPECT_EQ(second.connections(), 2);
}

TEST(ClientTest, RetriesOnTheNextAddressOnlyIfAsked) {
  const EchoServer full({.failure = absl::UnavailableError("full")});
  const EchoServer idle;
  ClientOptions options{.address = Both(full, idle)};
  EXPECT_THAT(Client::Create(options).value()->Infer(Tokens()), Fails(StatusCode::kUnavailable));
  options.retries = 1;
  EXPECT_THAT(Client::Create(options).value()->Infer(Tokens()), IsOk());
  EXPECT_THAT(Start(*Client::Create(options).value(), Tokens()).result.get(), IsOk());
  EXPECT_EQ(full.calls(), 3);
  EXPECT_EQ(idle.calls(), 2);
}

TEST(ClientTest, ACallThatAClosingServerCancelsIsRetried) {
  const EchoServer closing({.failure = absl::CancelledError("")});
  const EchoServer idle;
  ClientOptions options{.address = Both(closing, idle)};
  EXPECT_THAT(Client::Create(options).value()->Infer(Tokens()), Fails(StatusCode::kUnavailable));
  options.retries = 1;
  EXPECT_THAT(Start(*Client::Create(options).value(), Tokens()).result.get(), IsOk());
}

TEST(ClientTest, RetriesOneServerAsOftenAsAsked) {
  const absl::Status full = absl::UnavailableError("full");
  const EchoServer server({.failure = full, .failing_calls = 5});
  const auto client = Client::Create({.address = server.options().address, .retries = 1}).value();
  EXPECT_EQ(client->Infer(Tokens()).status(), full);
  EXPECT_EQ(Start(*client, Tokens()).result.get().status(), full);
  EXPECT_EQ(server.calls(), 4);
  EXPECT_THAT(Start(*client, Tokens()).result.get(), IsOk());
  EXPECT_EQ(server.calls(), 6);
}

TEST(ClientTest, CancelAndTheDestructorEndRetries) {
  EchoServer server({.failure = absl::UnavailableError("full")});
  auto client = Client::Create({.address = server.options().address, .retries = 1'000'000}).value();
  Started cancelled = Start(*client, Tokens());
  Started abandoned = Start(*client, Tokens());
  server.WaitForCalls(4);

  cancelled.call.Cancel();
  EXPECT_THAT(cancelled.result.get(), Fails(StatusCode::kCancelled));
  client.reset();
  EXPECT_THAT(abandoned.result.get(), Fails(StatusCode::kCancelled));
}

TEST(ClientTest, SendsAPriorityOnlyIfItHasOne) {
  const EchoServer server;
  InferRequest request = Tokens();
  EXPECT_THAT(server.Connect()->Infer(request).value().parameters, IsEmpty());
  request.priority = 2;
  EXPECT_EQ(server.Connect()->Infer(request).value().parameters.at("priority"),
            Parameter(uint64_t{2}));
  request.priority = 0;
  EXPECT_THAT(server.Connect()->Infer(request), IsInvalid("priority starts at 1"));
}

TEST(ClientTest, SendsItsTokenWithEveryTry) {
  const EchoServer server({.failure = absl::UnavailableError("full"), .failing_calls = 1});
  const ScratchFile token("\xEF\xBB\xBF s3cret\r\n");
  const auto client =
      Client::Create(
          {.address = server.options().address, .retries = 1, .token_file = token.path()})
          .value();
  const Parameter header = "Bearer s3cret";
  EXPECT_EQ(Start(*client, Tokens()).result.get().value().parameters.at("authorization"), header);
  EXPECT_EQ(client->Infer(Tokens()).value().parameters.at("authorization"), header);
}

TEST(ClientTest, NamesACredentialsFileThatCannotServe) {
  const ScratchFile words("two\nwords");
  const ScratchFile blank("\n");
  const ScratchFile huge(std::string(2 << 20, 'a'));
  const ScratchFile certificate("-----BEGIN CERTIFICATE-----\n");
  const auto with_tls = [](const TlsOptions& tls) { return Client::Create({.tls = tls}); };
  EXPECT_THAT(Client::Create({.token_file = words.path()}), IsInvalid("one word"));
  EXPECT_THAT(Client::Create({.token_file = blank.path()}), IsInvalid("one word"));
  EXPECT_THAT(Client::Create({.token_file = huge.path()}), IsInvalid("over the limit"));
  EXPECT_THAT(Client::Create({.token_file = words.path() + "x"}), IsInvalid("x is missing"));
  EXPECT_THAT(Client::Create({.token_file = testing::TempDir()}), IsInvalid("unreadable"));
  EXPECT_THAT(with_tls({.ca_file = words.path()}), IsInvalid(words.path() + " has no CERTIFICATE"));
  EXPECT_THAT(with_tls({.cert_file = certificate.path()}), IsInvalid("both"));
  EXPECT_THAT(with_tls({.cert_file = certificate.path(), .key_file = certificate.path()}),
              IsInvalid("has no PRIVATE KEY"));
}

TEST(ClientTest, ReadsHealthAndMetadata) {
  const EchoServer server({.models = {TextModel()}, .ready = false});
  const auto client = server.Connect();
  EXPECT_THAT(client->IsLive(), IsOkAndHolds(true));
  EXPECT_THAT(client->IsReady(), IsOkAndHolds(false));
  EXPECT_THAT(client->IsModelReady("text"), IsOkAndHolds(true));
  EXPECT_THAT(client->IsModelReady("text", "2"), IsOkAndHolds(false));
  EXPECT_THAT(client->GetServerInfo().value().extensions, ElementsAre("model_repository"));
  EXPECT_THAT(client->GetModelInfo("other"), Fails(StatusCode::kNotFound));

  const ModelInfo model = client->GetModelInfo("text").value();
  EXPECT_THAT(model.versions, ElementsAre("1"));
  EXPECT_EQ(model.inputs.at(1).dtype, DType::kBool);
  EXPECT_THAT(model.outputs.at(0).dims, ElementsAre(-1, -1));
  EXPECT_EQ(model.properties, TextModel().properties);
}

TEST(ClientTest, NamesTheAddressThatItCannotReach) {
  // A port that is bound but not listening refuses connections, and stays ours.
  const int holder = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in place{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(place);
  ASSERT_EQ(bind(holder, reinterpret_cast<sockaddr*>(&place), size), 0);
  ASSERT_EQ(getsockname(holder, reinterpret_cast<sockaddr*>(&place), &size), 0);
  const std::string address = "127.0.0.1:" + std::to_string(ntohs(place.sin_port));

  EXPECT_THAT(Client::Create({.address = address}).value()->IsLive(),
              Fails(StatusCode::kUnavailable, "cannot reach a server at " + address));
  close(holder);
}

TEST(ClientTest, ChecksItsOptions) {
  for (const char* address : {"", "host", ":8001", "host:", "host:0", "host:65536", "host:+1",
                              "::1:8001", "a b:1", "http://host:8001", "a:1,", "a:1,b"}) {
    EXPECT_THAT(Client::Create({.address = address}), IsInvalid("HOST:PORT")) << address;
  }
  EXPECT_THAT(Client::Create({.address = "[::1]:8001"}), IsOk());
  EXPECT_THAT(Client::Create({.retries = -1}), IsInvalid("retries"));
  EXPECT_THAT(Client::Create({.connections = 0}), IsInvalid("connections"));
  EXPECT_THAT(Client::Create({.query_timeout = {}}), IsInvalid("query_timeout"));
}

TEST(MakeTensorTest, TakesTheTypeOfItsValues) {
  EXPECT_EQ(MakeTensor<uint8_t>({0}, {}).dtype, DType::kUint8);
  EXPECT_EQ(MakeTensor<uint64_t>({0}, {}).dtype, DType::kUint64);
  EXPECT_EQ(MakeTensor<int8_t>({0}, {}).dtype, DType::kInt8);
  EXPECT_EQ(MakeTensor<int32_t>({0}, {}).dtype, DType::kInt32);
  EXPECT_EQ(MakeTensor<double>({0}, {}).dtype, DType::kFloat64);
  EXPECT_THAT(Elements<bool>(MakeTensor<bool>({2}, {true, false})),
              IsOkAndHolds(ElementsAre(true, false)));
  EXPECT_THAT(Elements<float>(MakeTensor<int32_t>({1}, {1})), IsInvalid("int32, not float32"));
}

}  // namespace
}  // namespace lengthwise::client
