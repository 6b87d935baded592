#include "server/http/listener.h"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "boost/asio/executor_work_guard.hpp"
#include "boost/asio/io_context.hpp"
#include "boost/asio/steady_timer.hpp"
#include "spdlog/spdlog.h"

#include "core/base/catching.h"
#include "core/base/resources.h"
#include "server/http/connection.h"

namespace lengthwise::http {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Error = boost::system::error_code;

// After accepting has failed, as it does while there are no descriptors.
constexpr std::chrono::milliseconds kAcceptPause(100);

int Threads() {
  constexpr int kMost = 4;
  return std::clamp(UsableCores() / 4, 1, kMost);
}

// A quarter of the descriptors stay for gRPC and for loading models.
int64_t MostConnections(const Settings& settings) {
  rlimit descriptors = {.rlim_cur = RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return static_cast<int64_t>(
      std::min<rlim_t>(settings.max_http_connections, descriptors.rlim_cur / 4 * 3));
}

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
      : commons_{.router = Router(site), .most_connections = MostConnections(site.settings)},
        loops_(Threads()),
        acceptor_(accept_loop_),
        pause_(accept_loop_) {}

  ~AsioListener() override {
    accept_loop_.stop();
    for (asio::io_context& loop : loops_) loop.stop();
  }

  absl::Status RenewTls(const TlsFiles& files) override {
    auto tls = std::make_shared<asio::ssl::context>(asio::ssl::context::tls_server);
    ABSL_RETURN_IF_ERROR(Catching([&] { return SetUpTls(files, *tls); }));
    const MutexLock lock(commons_.tls_mutex);
    commons_.tls = std::move(tls);
    return absl::OkStatus();
  }

  absl::Status Start(const Settings& settings) {
    try {
      Bind(settings.http);
    } catch (const boost::system::system_error& error) {
      return absl::UnavailableError(absl::StrCat("cannot listen for HTTP on ", settings.http, ": ",
                                                 error.code().message(),
                                                 "; choose another with --http"));
    }
    Accept();
    threads_.emplace_back(Run, std::ref(accept_loop_));
    for (asio::io_context& loop : loops_) threads_.emplace_back(Run, std::ref(loop));
    return absl::OkStatus();
  }

  int port() const override { return port_; }

 private:
  void Bind(std::string_view address) {
    const size_t colon = address.rfind(':');
    const std::string_view host =
        absl::StripSuffix(absl::StripPrefix(address.substr(0, colon), "["), "]");
    const tcp::endpoint endpoint =
        *tcp::resolver(accept_loop_)
             .resolve(host == "localhost" ? "127.0.0.1" : host, address.substr(colon + 1),
                      tcp::resolver::numeric_service)
             .begin();
    acceptor_ = tcp::acceptor(accept_loop_, endpoint);
    port_ = acceptor_.local_endpoint().port();
  }

  void Accept() {
    const asio::any_io_executor next = loops_[accepted_++ % loops_.size()].get_executor();
    acceptor_.async_accept(next, [this](Error error, tcp::socket socket) {
      if (error) {
        pause_.expires_after(kAcceptPause);
        return pause_.async_wait([this](Error /*cancelled*/) { Accept(); });
      }
      Accept();
      ServeConnection(std::move(socket), commons_);
    });
  }

  Commons commons_;
  std::deque<asio::io_context> loops_;  // Each has one thread, so a connection needs no lock.
  asio::io_context accept_loop_;        // After those, since it holds a socket of one of them.
  tcp::acceptor acceptor_;
  asio::steady_timer pause_;
  size_t accepted_ = 0;
  int port_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(const Site& site, const TlsFiles* tls) {
  auto listener = std::make_unique<AsioListener>(site);
  if (tls != nullptr) ABSL_RETURN_IF_ERROR(listener->RenewTls(*tls));
  ABSL_RETURN_IF_ERROR(listener->Start(site.settings));
  return listener;
}

}  // namespace lengthwise::http
