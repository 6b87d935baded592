#include "client/connection.h"

#include <grpcpp/channel.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

#include "core/annotation/text.h"

namespace lengthwise::client {
namespace {

// gRPC's own limit is two minutes, for which a restarted server would go unnoticed.
constexpr int kLongestReconnectWaitMs = 2000;

bool IsHost(std::string_view host) {
  if (host.starts_with('[')) return host.size() > 2 && host.ends_with(']');
  return !host.empty() && std::ranges::all_of(host, [](char letter) {
    return absl::ascii_isalnum(letter) || letter == '.' || letter == '-' || letter == '_';
  });
}

bool IsPort(std::string_view text) {
  int port = 0;
  return std::ranges::all_of(text, absl::ascii_isdigit) && absl::SimpleAtoi(text, &port) &&
         port > 0 && port <= std::numeric_limits<uint16_t>::max();
}

bool IsLoopback(std::string_view address) {
  return address.starts_with("127.") || address.starts_with("localhost:") ||
         address.starts_with("[::1]:");
}

std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(std::numeric_limits<int32_t>::max());
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kLongestReconnectWaitMs);
  // gRPC would send even these through $http_proxy, whose loopback is another machine's.
  if (IsLoopback(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // The scheme keeps a host's name from being read as one.
  return grpc::CreateCustomChannel("dns:///" + address, grpc::InsecureChannelCredentials(),
                                   arguments);
}

}  // namespace

absl::Status CheckAddress(std::string_view address) {
  if (absl::StrContains(address, "://")) {
    return Invalid("address %s must be HOST:PORT; leave out the part up to '://'", Quote(address));
  }
  const size_t colon = address.rfind(':');
  if (colon == std::string_view::npos || !IsHost(address.substr(0, colon)) ||
      !IsPort(address.substr(colon + 1))) {
    return Invalid("address %s must be HOST:PORT, such as 127.0.0.1:8001 or [::1]:8001",
                   Quote(address));
  }
  return absl::OkStatus();
}

Connection::Connection(std::string address)
    : address_(std::move(address)),
      channel_(MakeChannel(address_)),
      stub_(inference::GRPCInferenceService::NewStub(channel_)) {}

absl::Status Connection::Explain(const grpc::Status& status) const {
  if (status.ok()) return absl::OkStatus();
  // The two libraries number their codes alike.
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  if (code == absl::StatusCode::kUnavailable &&
      channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    return absl::UnavailableError(
        absl::StrCat("cannot reach a server at ", address_,
                     "; check that it is running and that this is its gRPC port (",
                     status.error_message(), ")"));
  }
  if (status.error_message().empty()) {
    return {code, absl::StrCat("the server at ", address_, " gave no reason")};
  }
  return {code, status.error_message()};
}

}  // namespace lengthwise::client
