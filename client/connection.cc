#include "client/connection.h"

#include <grpcpp/channel.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/support/channel_arguments.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"

#include "client/address.h"

namespace lengthwise::client {
namespace {

// By gRPC's own waits, of up to two minutes, a restarted server would go unnoticed.
constexpr int kFirstReconnectWaitMs = 100;
constexpr int kLongestReconnectWaitMs = 2000;

// By default a name is looked up at most every 30 s, and a rolling update can be over by then.
constexpr int kLeastLookupIntervalMs = 1000;

std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address,
                                           const Credentials& credentials,
                                           std::optional<std::chrono::nanoseconds> keepalive) {
  grpc::ChannelArguments arguments;
  if (keepalive) {
    const auto ms = static_cast<int>(
        std::min<int64_t>(std::chrono::ceil<std::chrono::milliseconds>(*keepalive).count(),
                          std::numeric_limits<int>::max()));
    // The last is, despite its name, the time allowed for connecting. A frozen server's kernel
    // still accepts connections.
    for (const char* key : {GRPC_ARG_KEEPALIVE_TIME_MS, GRPC_ARG_KEEPALIVE_TIMEOUT_MS,
                            "grpc.http2.ping_timeout_ms", GRPC_ARG_MIN_RECONNECT_BACKOFF_MS}) {
      arguments.SetInt(key, ms);
    }
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }
  arguments.SetMaxReceiveMessageSize(std::numeric_limits<int32_t>::max());
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A name may have several addresses, as a headless Kubernetes service does.
  arguments.SetLoadBalancingPolicyName("round_robin");
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kFirstReconnectWaitMs);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kLongestReconnectWaitMs);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, kLeastLookupIntervalMs);
  // gRPC would send even these through $http_proxy, whose loopback is another machine's.
  if (IsLoopback(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // The scheme keeps a host's name from being read as one.
  return grpc::CreateCustomChannel("dns:///" + address, credentials.channel, arguments);
}

}  // namespace

Connection::Connection(std::string address, const Credentials& credentials,
                       std::optional<std::chrono::nanoseconds> keepalive)
    : address_(std::move(address)),
      authorization_(credentials.authorization),
      channel_(MakeChannel(address_, credentials, keepalive)),
      stub_(inference::GRPCInferenceService::NewStub(channel_)),
      diagnosis_(std::make_unique<Diagnosis>(address_, credentials)) {}

void Connection::Authorize(grpc::ClientContext& context) const {
  if (!authorization_.empty()) context.AddMetadata("authorization", authorization_);
}

absl::Status Connection::Explain(const grpc::Status& status) const {
  if (status.ok()) return absl::OkStatus();
  // The two libraries number their codes alike.
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  if (code == absl::StatusCode::kUnavailable &&
      channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    return Unreachable(status.error_message());
  }
  // gRPC cancels the calls that reach a server just as it closes.
  if (code == absl::StatusCode::kCancelled) {
    return absl::UnavailableError(absl::StrCat("the server at ", address_, " dropped the call"));
  }
  if (status.error_message().empty()) {
    return {code, absl::StrCat("the server at ", address_, " gave no reason")};
  }
  return {code, status.error_message()};
}

std::shared_future<std::string> Connection::Diagnose(const absl::Status& failure) const {
  if (!absl::IsUnavailable(failure) || !Diagnosis::MightHelp(address_, failure.message()))
    return {};
  return diagnosis_->Reasons();
}

absl::Status Connection::WithReasons(const absl::Status& failure,
                                     const std::string& reasons) const {
  return reasons.empty() ? failure : Unreachable(reasons);
}

absl::Status Connection::Unreachable(std::string_view reasons) const {
  return absl::UnavailableError(absl::StrCat(
      "cannot reach a server at ", address_,
      "; check that it is running, that this is its gRPC port, and that the two agree on TLS (",
      reasons, ")"));
}

}  // namespace lengthwise::client
