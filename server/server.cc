// The order in which a server starts and stops.
#include "server/server.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "spdlog/spdlog.h"

#include "core/base/resources.h"
#include "core/base/secrets.h"
#include "server/dispatch/metrics_page.h"
#include "server/first_call.h"
#include "server/grpc/listener.h"
#include "server/housekeeping.h"
#include "server/http/listener.h"
#include "server/stop_signal.h"
#include "server/telemetry/tracer.h"

namespace lengthwise {
namespace {

// For the answers of a broken server to go out. Calls in a stuck batch get none.
constexpr Duration kBrokenGrace = std::chrono::seconds(1);

// For the last spans to reach a collector.
constexpr Duration kExportGrace = std::chrono::seconds(2);

// Two slow ones at the least, so that one long text does not hold up all the others.
Dispatcher::Threads DispatcherThreads() {
  constexpr int kMost = 8;
  const int half = UsableCores() / 2;
  return {.quick = std::clamp(half, 1, kMost), .slow = std::clamp(half, 2, kMost)};
}

// From now on this thread, and those that it starts, take an idle core when they wake but do not
// interrupt a busy one. With every core busy a request could not run yet anyway, and threads that
// interrupt each other for each message lose a tenth of their speed.
void StopPreempting() {
  const sched_param no_priority = {};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &no_priority);
}

std::string WithPort(const std::string& address, int port) {
  return absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
}

class Server {
 public:
  Server(const std::string& directory, const Settings& settings, const ServerHost& host)
      : settings_(settings),
        host_(host),
        stop_(host.log_from_signal),
        tracer_(Tracer::Create(settings.log_requests)),
        manager_(
            directory, settings, repository_, host.loader,
            [this](const absl::Status& why) {
              health_.Advance(Health::Phase::kBroken);
              stop_.Fail(why);
            },
            tracer_.get()) {}

  // Listens before it loads, so that probes can tell a slow start from a dead process.
  absl::Status Run() {
    RaiseDescriptorLimit();
    ABSL_ASSIGN_OR_RETURN(const MemoryBudget budget, manager_.ScanRepository());
    spdlog::info("requests and replies may hold {} MiB", budget.total() >> 20);
    Dispatcher& dispatcher =
        dispatcher_.emplace(repository_, budget, DispatcherThreads(), tracer_.get());
    Intake& intake = intake_.emplace(budget);
    // After the dispatcher's threads have started, since a reply should not wait for the next
    // batch.
    StopPreempting();
    const ServiceParts parts{.repository = repository_,
                             .dispatcher = dispatcher,
                             .intake = intake,
                             .health = health_,
                             .token = token_,
                             .manager = settings_.repository_calls ? &manager_ : nullptr,
                             .manager_thread = manager_thread_};
    ABSL_RETURN_IF_ERROR(ServeMetrics(parts, budget));
    ABSL_RETURN_IF_ERROR(ServeHealth(dispatcher.limits()));
    ABSL_RETURN_IF_ERROR(ServeCalls(parts, budget));
    LoadModels();
    housekeeping_ = StartHousekeeping(intake, watches_);
    stop_.Wait([this] { Reload(); });
    Stop(dispatcher);
    return stop_.failure();
  }

 private:
  absl::Status ServeMetrics(const ServiceParts& parts, const MemoryBudget& budget) {
    if (settings_.metrics.empty()) return absl::OkStatus();
    metrics_page_ = std::make_shared<MetricsPage>(
        repository_, parts.dispatcher, *settings_.runtime.devices, host_.dropped_log_lines);
    ABSL_ASSIGN_OR_RETURN(
        metrics_listener_,
        http::Listener::Open({parts, settings_, budget, metrics_page_.get(), /*only_metrics=*/true},
                             /*tls=*/nullptr));
    spdlog::info("serving metrics on {}", WithPort(settings_.metrics, metrics_listener_->port()));
    return absl::OkStatus();
  }

  absl::Status ServeHealth(LimitLog& limits) {
    if (settings_.health.empty()) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(auto listener,
                          GrpcListener::ForHealth(settings_.health, health_, limits));
    spdlog::info("serving health on {}", WithPort(settings_.health, listener->port()));
    listeners_.push_back(std::move(listener));
    return absl::OkStatus();
  }

  absl::Status ServeCalls(const ServiceParts& parts, const MemoryBudget& budget) {
    WatchSecrets();
    ABSL_ASSIGN_OR_RETURN(std::string token, ReadToken("token_file:", settings_.token_file));
    token_.Set(std::move(token));
    std::optional<TlsFiles> files;
    if (!settings_.tls_cert.empty()) {
      ABSL_ASSIGN_OR_RETURN(files, TlsFiles::Read(settings_));
    }
    const TlsFiles* const tls = files ? &*files : nullptr;
    if (token_.required() && settings_.tls_cert.empty()) {
      spdlog::warn("the token travels unencrypted; set tls_cert unless a proxy in front has TLS");
    }
    ABSL_ASSIGN_OR_RETURN(auto listener, GrpcListener::ForInference(settings_, budget, parts, tls));
    spdlog::info("listening for gRPC on {}", WithPort(settings_.grpc, listener->port()));
    listeners_.insert(listeners_.begin(), std::move(listener));
    return ServeHttp({parts, settings_, budget, metrics_page_.get()}, tls);
  }

  absl::Status ServeHttp(const http::Site& site, const TlsFiles* tls) {
    if (settings_.http.empty()) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(http_listener_, http::Listener::Open(site, tls));
    const std::string address = WithPort(settings_.http, http_listener_->port());
    spdlog::info("listening for HTTP on {}", address);
    http_url_ = absl::StrCat(settings_.tls_cert.empty() ? "http://" : "https://", address);
    return absl::OkStatus();
  }

  void WatchSecrets() {
    if (token_.required()) watches_.push_back({{settings_.token_file}, [this] { RenewToken(); }});
    if (settings_.tls_cert.empty()) return;
    watches_.push_back({{settings_.tls_cert, settings_.tls_key, settings_.tls_client_ca}, [this] {
                          const absl::Status renewed = RenewTls();
                          if (renewed.ok()) return spdlog::info("read the TLS files again");
                          spdlog::warn("keeping the old certificate: {}", renewed.message());
                        }});
  }

  // Removing or emptying the file withdraws the token too.
  void RenewToken() {
    const absl::StatusOr<std::string> token = ReadToken("token_file:", settings_.token_file);
    token_.Set(token.value_or(""));
    if (token.ok()) return spdlog::info("read the token again");
    spdlog::error("refusing every call that needs the token: {}", token.status().message());
  }

  absl::Status RenewTls() {
    ABSL_ASSIGN_OR_RETURN(const TlsFiles files, TlsFiles::Read(settings_));
    if (http_listener_) ABSL_RETURN_IF_ERROR(http_listener_->RenewTls(files));
    return listeners_.front()->RenewTls(files);
  }

  void LoadModels() {
    const auto finish = [this](const absl::Status& loaded) {
      if (health_.stopping()) return;
      if (!loaded.ok()) return stop_.Fail(loaded);
      if (!health_.Advance(Health::Phase::kReady)) return;
      const auto call = FirstCall(repository_, http_url_, token_.required());
      if (call && !http_url_.empty()) spdlog::info("try: {}", *call);
      spdlog::info("ready");
    };
    const auto load = [this] {
      StopPreempting();
      return manager_.LoadScanned();
    };
    manager_thread_.Post(load, finish);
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
  void Stop(Dispatcher& dispatcher) {
    const bool was_ready = health_.ready();
    health_.Advance(Health::Phase::kStopping);
    const Duration delay = was_ready ? settings_.drain_delay : Duration::zero();
    StopSignal::ExitAfter(delay + settings_.shutdown_timeout);
    spdlog::info("stopping");
    std::this_thread::sleep_for(delay);
    dispatcher.Close();
    manager_thread_.Close();
    manager_.Abandon();
    if (!health_.live()) {
      std::this_thread::sleep_for(kBrokenGrace);
      host_.exit_now(stop_.failure());
    }
    // The models stay open, for requests that were accepted and still wait for memory.
    for (const ListingPtr& listing : repository_.All()) {
      if (listing->served != nullptr) listing->served->Stop();
    }
    dispatcher.WaitForAll();
    housekeeping_ = {};  // It uses the listeners.
    for (const std::unique_ptr<GrpcListener>& listener : listeners_) listener->Shutdown();
    if (http_listener_) http_listener_->AwaitDelivery();
    http_listener_.reset();
    if (tracer_ && !tracer_->Flush(kExportGrace)) {
      spdlog::warn("stopped, and dropped the spans that the collector had not taken");
      host_.exit_now(stop_.failure());
    }
    if (manager_.loading()) host_.exit_now(stop_.failure());
    spdlog::info("stopped");
  }

  const Settings& settings_;
  const ServerHost& host_;
  StopSignal stop_;
  const std::unique_ptr<Tracer> tracer_;  // May be null.
  Health health_;
  BearerToken token_{!settings_.token_file.empty()};
  Repository repository_;
  std::optional<Dispatcher> dispatcher_;
  std::optional<Intake> intake_;
  ModelManager manager_;
  TaskThread manager_thread_;
  std::shared_ptr<MetricsPage> metrics_page_;
  std::unique_ptr<http::Listener> metrics_listener_;
  std::vector<std::unique_ptr<GrpcListener>> listeners_;
  std::unique_ptr<http::Listener> http_listener_;
  std::string http_url_;
  std::vector<FileWatch> watches_;
  std::jthread housekeeping_;
};

}  // namespace

absl::Status Serve(const std::string& directory, const Settings& settings, const ServerHost& host) {
  return Server(directory, settings, host).Run();
}

}  // namespace lengthwise
