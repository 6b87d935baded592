#include "server/http/listener.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "boost/asio/executor_work_guard.hpp"
#include "boost/asio/io_context.hpp"
#include "spdlog/spdlog.h"

#include "core/base/catching.h"
#include "core/base/resources.h"
#include "server/http/connection.h"
#include "server/net/acceptor.h"

namespace lengthwise::http {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;

int Threads() {
  constexpr int kMost = 4;
  return std::clamp(UsableCores() / 4, 1, kMost);
}

constexpr int64_t kMostMetricsConnections = 256;

// Throws if a file does not suit.
absl::Status SetUpTls(const TlsFiles& files, asio::ssl::context& tls) {
  const auto& [chain, key, authorities] = files;
  SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
  tls.use_certificate_chain(asio::buffer(chain));
  tls.use_private_key(asio::buffer(key), asio::ssl::context::pem);
  if (authorities.empty()) return absl::OkStatus();
  tls.add_certificate_authority(asio::buffer(authorities));
  tls.set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
  // Without one, OpenSSL fails every client that tries to resume a session.
  constexpr unsigned char kSessionContext = 1;
  SSL_CTX_set_session_id_context(tls.native_handle(), &kSessionContext, 1);
  return absl::OkStatus();
}

// An exception costs only the connection whose handler threw it.
void Run(asio::io_context& loop) {
  const auto busy = asio::make_work_guard(loop);
  while (!loop.stopped()) {
    const absl::Status ran = Catching([&] {
      loop.run();
      return absl::OkStatus();
    });
    if (!ran.ok()) spdlog::warn("an HTTP connection was dropped: {}", ran.message());
  }
}

class AsioListener final : public Listener {
 public:
  explicit AsioListener(const Site& site)
      : commons_{
            .router = Router(site),
            .roster = Roster(WithinDescriptorLimit(
                site.only_metrics ? kMostMetricsConnections : site.settings.max_http_connections))},
        loops_(site.only_metrics ? 1 : Threads()) {}

  ~AsioListener() override {
    acceptor_.reset();
    for (asio::io_context& loop : loops_) loop.stop();
  }

  absl::Status RenewTls(const TlsFiles& files) override {
    auto tls = std::make_shared<asio::ssl::context>(asio::ssl::context::tls_server);
    ABSL_RETURN_IF_ERROR(Catching([&] { return SetUpTls(files, *tls); }));
    const MutexLock lock(commons_.tls_mutex);
    commons_.tls = std::move(tls);
    return absl::OkStatus();
  }

  absl::Status Start(const Site& site) {
    const Acceptor::Options options{
        .address = site.only_metrics ? site.settings.metrics : site.settings.http,
        .setting = site.only_metrics ? "metrics" : "http"};
    ABSL_ASSIGN_OR_RETURN(acceptor_,
                          Acceptor::Open(options, commons_.roster, site.parts.dispatcher.limits(),
                                         std::bind_front(&AsioListener::Serve, this)));
    port_ = acceptor_->port();
    for (asio::io_context& loop : loops_) threads_.emplace_back(Run, std::ref(loop));
    return absl::OkStatus();
  }

  int port() const override { return port_; }

  void AwaitDelivery() override {
    acceptor_.reset();
    commons_.roster.AwaitDelivery();
  }

 private:
  // A socket uses its family only to be opened.
  void Serve(int socket, const absl::Status& refusal) {
    ServeConnection(tcp::socket(loops_[accepted_++ % loops_.size()], tcp::v6(), socket), refusal,
                    commons_);
  }

  Commons commons_;
  std::deque<asio::io_context> loops_;  // Each has one thread, so a connection needs no lock.
  size_t accepted_ = 0;
  int port_ = 0;
  std::unique_ptr<Acceptor> acceptor_;
  std::vector<std::jthread> threads_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(const Site& site, const TlsFiles* tls) {
  auto listener = std::make_unique<AsioListener>(site);
  if (tls != nullptr) ABSL_RETURN_IF_ERROR(listener->RenewTls(*tls));
  ABSL_RETURN_IF_ERROR(listener->Start(site));
  return listener;
}

}  // namespace lengthwise::http
