#include "server/grpc/listener.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"

#include "server/grpc/calls.h"
#include "server/grpc/credentials.h"
#include "server/grpc/service.h"

namespace lengthwise {
namespace {

using std::chrono::milliseconds;

// For connections to close. Open streams and health watches never end by themselves.
constexpr milliseconds kCloseGrace(500);

constexpr int kLeastPingIntervalMs = 1000;

// A caller that answers no ping is frozen or gone, and its unread replies must not stay for ever.
constexpr int kPingIntervalMs = 60'000;
constexpr int kPingTimeoutMs = 60'000;

void HoldToBudget(grpc::ServerBuilder& builder, const MemoryBudget& budget, const Intake& intake) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(budget.max_message_bytes));
  // Past it gRPC cancels calls, with RESOURCE_EXHAUSTED. The intake keeps it from coming to that.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(budget.part));
  // Probing would widen each call's window to megabytes, which a sender may fill unasked.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                             static_cast<int>(intake.prefetch_bytes()));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
}

class Listener final : public GrpcListener {
 public:
  Listener(std::unique_ptr<grpc::Service> service,
           std::unique_ptr<grpc::CallbackGenericService> other_calls)
      : service_(std::move(service)), other_calls_(std::move(other_calls)) {}

  absl::Status Start(grpc::ServerBuilder& builder, const std::string& address, const TlsFiles* tls,
                     Health& health) {
    if (tls != nullptr) {
      ABSL_ASSIGN_OR_RETURN(tls_, TlsCredentials::Create(*tls));
    }
    grpc::EnableDefaultHealthCheckService(true);
    if (service_ != nullptr) builder.RegisterService(service_.get());
    builder.RegisterCallbackGenericService(other_calls_.get());
    builder.AddListeningPort(address, tls_ ? tls_->get() : grpc::InsecureServerCredentials(),
                             &port_);
    // Or a second server would start without error, and take some of the first one's connections.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                               kLeastPingIntervalMs);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    server_ = builder.BuildAndStart();
    if (server_ == nullptr || port_ == 0) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen on ", address,
                       ": the port is taken, or the address is not this machine's"));
    }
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
  void Shutdown() override { server_->Shutdown(std::chrono::system_clock::now() + kCloseGrace); }

 private:
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::CallbackGenericService> other_calls_;
  std::optional<TlsCredentials> tls_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcListener>> GrpcListener::ForInference(const Settings& settings,
                                                                         const MemoryBudget& budget,
                                                                         const ServiceParts& parts,
                                                                         const TlsFiles* tls) {
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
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
  auto listener =
      std::make_unique<Listener>(MakeInferenceService(parts), MakeInferenceCalls(parts));
  ABSL_RETURN_IF_ERROR(listener->Start(builder, settings.grpc, tls, parts.health));
  return listener;
}

absl::StatusOr<std::unique_ptr<GrpcListener>> GrpcListener::ForHealth(const std::string& address,
                                                                      Health& health) {
  grpc::ServerBuilder builder;
  auto listener =
      std::make_unique<Listener>(nullptr, std::make_unique<grpc::CallbackGenericService>());
  ABSL_RETURN_IF_ERROR(listener->Start(builder, address, /*tls=*/nullptr, health));
  return listener;
}

}  // namespace lengthwise
