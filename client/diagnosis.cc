#include "client/diagnosis.h"

#include <grpcpp/create_channel.h>
#include <netdb.h>

#include <array>
#include <memory>
#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "client/address.h"
#include "proto/inference.grpc.pb.h"

namespace lengthwise::client {
namespace {

constexpr std::string_view kLastError = "last error: ";
constexpr size_t kMostAddresses = 4;
constexpr auto kPatience = std::chrono::seconds(1);
constexpr auto kFreshFor = std::chrono::seconds(2);

// As gRPC's targets, such as "ipv6:[::1]:8001".
std::set<std::string> TargetsOf(const std::string& address) {
  const size_t colon = address.rfind(':');
  const std::string host = address.substr(0, colon);
  const std::string port = address.substr(colon);
  // gRPC takes it for both, whatever the system says.
  if (host == "localhost") return {"ipv4:127.0.0.1" + port, "ipv6:[::1]" + port};
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, nullptr, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first, freeaddrinfo);
  std::set<std::string> targets;
  for (const addrinfo* each = first; each != nullptr && targets.size() < kMostAddresses;
       each = each->ai_next) {
    std::array<char, NI_MAXHOST> ip = {};
    if (getnameinfo(each->ai_addr, each->ai_addrlen, ip.data(), ip.size(), nullptr, 0,
                    NI_NUMERICHOST) != 0) {
      continue;
    }
    targets.insert(each->ai_family == AF_INET6 ? absl::StrCat("ipv6:[", ip.data(), "]", port)
                                               : absl::StrCat("ipv4:", ip.data(), port));
  }
  return targets;
}

// Empty unless connecting fails.
std::string ReasonAt(const std::string& target, const std::string& address,
                     const Credentials& credentials) {
  grpc::ChannelArguments arguments;
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, address);  // What a certificate must name.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (IsLoopback(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kPatience);
  inference::ServerLiveResponse reply;
  const std::string error = inference::GRPCInferenceService::NewStub(
                                grpc::CreateCustomChannel(target, credentials.channel, arguments))
                                ->ServerLive(&context, {}, &reply)
                                .error_message();
  const size_t start = error.find(kLastError);
  return start == std::string::npos ? "" : error.substr(start + kLastError.size());
}

std::string TryEach(const std::string& address, const Credentials& credentials) {
  std::vector<std::future<std::string>> tries;
  for (const std::string& target : TargetsOf(address))
    tries.push_back(std::async(std::launch::async, ReasonAt, target, address, credentials));
  std::vector<std::string> reasons;
  for (std::future<std::string>& reason : tries) {
    if (reasons.emplace_back(reason.get()).empty()) reasons.pop_back();
  }
  return absl::StrJoin(reasons, "; ");
}

}  // namespace

bool Diagnosis::MightHelp(std::string_view address, std::string_view error) {
  const bool numeric =
      address.starts_with('[') || address.find_first_not_of("0123456789.:") == std::string::npos;
  return !numeric && absl::StrContains(error, kLastError);
}

std::shared_future<std::string> Diagnosis::Reasons() {
  const std::scoped_lock lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  // Dropping a round that has not ended would wait for it.
  if (!reasons_.valid() ||
      (now >= stale_at_ && reasons_.wait_until(now) == std::future_status::ready)) {
    reasons_ = std::async(std::launch::async, TryEach, address_, credentials_);
    stale_at_ = now + kFreshFor;
  }
  return reasons_;
}

}  // namespace lengthwise::client
