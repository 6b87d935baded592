// `lengthwise serve`: the order in which a server starts and stops.
#include "grpcpp/server.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <limits>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "cli/logging.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "grpcpp/server_builder.h"
#include "serving/spare_memory.h"
#include "spdlog/spdlog.h"

#include "server/grpc/service.h"
#include "server/metrics_port.h"
#include "server/stop_signal.h"

namespace lengthwise {
namespace {

using std::chrono::milliseconds;

// For connections to close. Open streams and health watches never end by themselves.
constexpr milliseconds kCloseGrace(500);

// For the answers of a broken server to go out. Calls in a stuck batch get none.
constexpr milliseconds kBrokenGrace(1000);

constexpr int kLeastPingIntervalMs = 1000;

std::string WithPort(const std::string& address, int port) {
  return absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
}

absl::StatusOr<std::unique_ptr<grpc::Server>> Listen(
    grpc::ServerBuilder& builder, std::string& address,
    std::shared_ptr<grpc::ServerCredentials> credentials) {
  int port = 0;
  builder.AddListeningPort(address, std::move(credentials), &port);
  // Or a second server would start without error, and take some of the first one's connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kLeastPingIntervalMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr || port == 0) {
    return absl::UnavailableError(absl::StrCat(
        "cannot listen on ", address,
        ": the port is taken, the address is not this machine's, or the TLS key does not fit"));
  }
  address = WithPort(address, port);
  return server;
}

class Server {
 public:
  Server(const std::string& directory, const Settings& settings)
      : settings_(settings),
        manager_(directory, settings, repository_, [this](const absl::Status& why) {
          health_.Advance(Health::Phase::kBroken);
          stop_.Fail(why);
        }) {}

  // Listens before it loads, so that probes can tell a slow start from a dead process.
  absl::Status Run() {
    ABSL_ASSIGN_OR_RETURN(const int64_t message_limit, manager_.ScanRepository());
    grpc::EnableDefaultHealthCheckService(true);
    ABSL_RETURN_IF_ERROR(ServeMetrics());
    ABSL_RETURN_IF_ERROR(ServeHealth());
    ABSL_RETURN_IF_ERROR(ServeCalls(message_limit));
    LoadModels();
    const std::jthread trimmer = KeepReturningSpareMemory();
    stop_.Wait([this] { Reload(); });
    Stop();
    return stop_.failure();
  }

 private:
  absl::Status ServeMetrics() {
    if (settings_.metrics.empty()) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(
        exposition_, Exposition::Start(settings_.metrics, repository_, *settings_.runtime.devices));
    spdlog::info("serving metrics on {}", WithPort(settings_.metrics, exposition_->port()));
    return absl::OkStatus();
  }

  absl::Status ServeHealth() {
    if (settings_.health.empty()) return absl::OkStatus();
    grpc::ServerBuilder builder;
    builder.RegisterCallbackGenericService(&nothing_else_);
    std::string address = settings_.health;
    ABSL_ASSIGN_OR_RETURN(health_server_,
                          Listen(builder, address, grpc::InsecureServerCredentials()));
    health_.Publish(*health_server_->GetHealthCheckService());
    spdlog::info("serving health on {}", address);
    return absl::OkStatus();
  }

  absl::Status ServeCalls(int64_t message_limit) {
    ABSL_ASSIGN_OR_RETURN(auto credentials, MakeCredentials(settings_));
    ABSL_ASSIGN_OR_RETURN(BearerToken token, BearerToken::Read(settings_.token_file));
    if (!settings_.token_file.empty() && settings_.tls_cert.empty()) {
      spdlog::warn("the token travels unencrypted; set tls_cert unless a proxy in front has TLS");
    }
    service_ = MakeInferenceService({.repository = repository_,
                                     .in_flight = in_flight_,
                                     .health = health_,
                                     .manager = settings_.repository_calls ? &manager_ : nullptr,
                                     .manager_thread = manager_thread_},
                                    std::move(token));
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.RegisterService(service_.get());
    builder.SetMaxReceiveMessageSize(static_cast<int>(message_limit));
    if (settings_.max_connection_age > Duration::zero()) {
      // The grace that follows has no limit, so no running call is cut off.
      const int64_t age = std::chrono::ceil<milliseconds>(settings_.max_connection_age).count();
      builder.AddChannelArgument(
          GRPC_ARG_MAX_CONNECTION_AGE_MS,
          static_cast<int>(std::min<int64_t>(age, std::numeric_limits<int>::max())));
    }
    std::string address = settings_.grpc;
    ABSL_ASSIGN_OR_RETURN(server_, Listen(builder, address, std::move(credentials)));
    health_.Publish(*server_->GetHealthCheckService());
    spdlog::info("listening for gRPC on {}", address);
    return absl::OkStatus();
  }

  void LoadModels() {
    const auto finish = [this](const absl::Status& loaded) {
      if (health_.stopping()) return;
      if (!loaded.ok()) return stop_.Fail(loaded);
      if (health_.Advance(Health::Phase::kReady)) spdlog::info("ready");
    };
    manager_thread_.Post([this] { return manager_.LoadScanned(); }, finish);
  }

  void Reload() {
    const auto reload = [this] {
      spdlog::info("reading the models again, for SIGHUP");
      return manager_.Reload(/*name=*/std::nullopt);
    };
    manager_thread_.Post(reload, [](const absl::Status& outcome) {
      if (outcome.ok()) return spdlog::info("reloaded");
      spdlog::warn("reloaded in part, and kept what could not be replaced: {}", outcome.message());
    });
  }

  // Goes not ready, serves on while balancers notice, stops admitting, answers what it has
  // accepted, and only then closes connections.
  void Stop() {
    const bool was_ready = health_.ready();
    health_.Advance(Health::Phase::kStopping);
    const Duration delay = was_ready ? settings_.drain_delay : Duration::zero();
    StopSignal::ExitAfter(delay + settings_.shutdown_timeout);
    spdlog::info("stopping");
    std::this_thread::sleep_for(delay);
    in_flight_.Close();
    manager_thread_.Close();
    manager_.Abandon();
    if (!health_.live()) {
      std::this_thread::sleep_for(kBrokenGrace);
      return ExitNow();
    }
    for (const ListingPtr& listing : repository_.All()) {
      if (listing->served != nullptr) listing->served->Close();
    }
    in_flight_.WaitForAll();
    for (grpc::Server* server : {server_.get(), health_server_.get()}) {
      if (server != nullptr) server->Shutdown(std::chrono::system_clock::now() + kCloseGrace);
    }
    if (manager_.loading()) return ExitNow();
    spdlog::info("stopped");
  }

  // For when a thread is inside a model, and cannot be joined.
  void ExitNow() const {
    const absl::Status failure = stop_.failure();
    if (!failure.ok()) LogFailure(failure.message());
    std::_Exit(failure.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
  }

  const Settings& settings_;
  StopSignal stop_;
  Health health_;
  InFlight in_flight_;
  Repository repository_;
  ModelManager manager_;
  TaskThread manager_thread_;
  std::unique_ptr<Exposition> exposition_;
  std::unique_ptr<grpc::Service> service_;
  grpc::CallbackGenericService nothing_else_;  // Answers UNIMPLEMENTED.
  std::unique_ptr<grpc::Server> health_server_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::Status Serve(const std::string& directory, const Settings& settings) {
  return Server(directory, settings).Run();
}

}  // namespace lengthwise
