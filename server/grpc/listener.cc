#include "server/grpc/listener.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/passive_listener.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"

#include "server/grpc/calls.h"
#include "server/grpc/credentials.h"
#include "server/grpc/service.h"
#include "server/net/acceptor.h"

namespace lengthwise {
namespace {

using std::chrono::milliseconds;

// For connections to close. Open streams and health watches never end by themselves.
constexpr milliseconds kCloseGrace(500);

constexpr int kLeastPingIntervalMs = 1000;

// A caller that answers no ping is frozen or gone, and its unread replies must not stay for ever.
constexpr int kPingIntervalMs = 60'000;
constexpr int kPingTimeoutMs = 60'000;

constexpr int64_t kMostHealthConnections = 256;
constexpr int kMostReflectionThreads = 16;  // Each of its streams holds one.

// gRPC holds all of a message before it looks at its size, and inflates without a limit, so
// parsing.h does both. There a refusal can also be counted.
void LeaveMessagesAlone(grpc::ServerBuilder& builder, const MemoryBudget& budget) {
  builder.SetMaxReceiveMessageSize(
      static_cast<int>(std::min<int64_t>(4 * budget.max_message_bytes, INT32_MAX)));
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
}

void HoldToBudget(grpc::ServerBuilder& builder, const MemoryBudget& budget, const Intake& intake) {
  // Past it gRPC cancels calls, with RESOURCE_EXHAUSTED. The intake and the limits on connections
  // and streams keep it from coming to that. It counts buffers that are never touched, too.
  builder.SetResourceQuota(grpc::ResourceQuota()
                               .Resize(budget.part + budget.part / 2)
                               .SetMaxThreads(kMostReflectionThreads));
  // More calls than this on one connection wait in their client.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS,
                             static_cast<int>(2 * budget.most_grpc_streams()));
  // Probing would widen each call's window to megabytes, which a sender may fill unasked.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                             static_cast<int>(intake.prefetch_bytes()));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
}

class Listener final : public GrpcListener {
 public:
  // With no `parts`, it offers health alone.
  Listener(const ServiceParts* parts, int64_t most_connections)
      : roster_(WithinDescriptorLimit(most_connections)),
        service_(parts != nullptr ? MakeInferenceService(parts->health) : nullptr),
        other_calls_(parts != nullptr ? MakeInferenceCalls(*parts, roster_)
                                      : std::make_unique<grpc::CallbackGenericService>()) {}

  absl::Status Start(grpc::ServerBuilder& builder, const Acceptor::Options& port,
                     const TlsFiles* tls, Health& health, LimitLog& limits) {
    if (tls != nullptr) {
      ABSL_ASSIGN_OR_RETURN(tls_, TlsCredentials::Create(*tls));
    }
    grpc::EnableDefaultHealthCheckService(true);
    if (service_ != nullptr) builder.RegisterService(service_.get());
    builder.RegisterCallbackGenericService(other_calls_.get());
    builder.experimental().AddPassiveListener(
        tls_ ? tls_->get() : grpc::InsecureServerCredentials(), door_);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                               kLeastPingIntervalMs);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return absl::InternalError("gRPC did not start");
    server_->GetHealthCheckService()->SetServingStatus(false);
    ABSL_ASSIGN_OR_RETURN(
        acceptor_,
        Acceptor::Open(port, roster_, limits, [this](int socket, const absl::Status& refusal) {
          if (!refusal.ok() || !door_->AcceptConnectedFd(socket).ok()) close(socket);
        }));
    port_ = acceptor_->port();
    health.Watch([probes = server_->GetHealthCheckService()](bool live, bool ready) {
      for (const char* name : {"", "readiness", "inference.GRPCInferenceService"}) {
        probes->SetServingStatus(name, ready);
      }
      probes->SetServingStatus("liveness", live);
    });
    return absl::OkStatus();
  }

  int port() const override { return port_; }
  absl::Status RenewTls(const TlsFiles& files) override {
    return tls_ ? tls_->Renew(files) : absl::OkStatus();
  }
  void Shutdown() override {
    acceptor_.reset();
    roster_.AwaitDelivery();
    server_->Shutdown(std::chrono::system_clock::now() + kCloseGrace);
  }

 private:
  Roster roster_;
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::CallbackGenericService> other_calls_;
  std::optional<TlsCredentials> tls_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::PassiveListener> door_;
  std::unique_ptr<Acceptor> acceptor_;
  int port_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcListener>> GrpcListener::ForInference(const Settings& settings,
                                                                         const MemoryBudget& budget,
                                                                         const ServiceParts& parts,
                                                                         const TlsFiles* tls) {
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  LeaveMessagesAlone(builder, budget);
  HoldToBudget(builder, budget, parts.intake);
  // Nothing reads it, and it counts every call.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  if (settings.max_connection_age > Duration::zero()) {
    // The grace that follows has no limit, so no running call is cut off.
    const int64_t age = std::chrono::ceil<milliseconds>(settings.max_connection_age).count();
    builder.AddChannelArgument(
        GRPC_ARG_MAX_CONNECTION_AGE_MS,
        static_cast<int>(std::min<int64_t>(age, std::numeric_limits<int>::max())));
  }
  auto listener = std::make_unique<Listener>(&parts, budget.most_grpc_connections());
  ABSL_RETURN_IF_ERROR(
      listener->Start(builder, {.address = settings.grpc, .setting = "grpc", .ipv6_too = true}, tls,
                      parts.health, parts.dispatcher.limits()));
  return listener;
}

absl::StatusOr<std::unique_ptr<GrpcListener>> GrpcListener::ForHealth(const std::string& address,
                                                                      Health& health,
                                                                      LimitLog& limits) {
  grpc::ServerBuilder builder;
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  auto listener = std::make_unique<Listener>(nullptr, kMostHealthConnections);
  ABSL_RETURN_IF_ERROR(listener->Start(builder,
                                       {.address = address, .setting = "health", .ipv6_too = true},
                                       /*tls=*/nullptr, health, limits));
  return listener;
}

}  // namespace lengthwise
