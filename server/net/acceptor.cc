#include "server/net/acceptor.h"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "boost/asio/io_context.hpp"
#include "boost/asio/ip/tcp.hpp"
#include "boost/asio/ip/v6_only.hpp"
#include "boost/asio/steady_timer.hpp"

#include "core/base/catching.h"

namespace lengthwise {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Error = boost::system::error_code;

// After accepting has failed, as it does while there are no descriptors.
constexpr std::chrono::milliseconds kAcceptPause(100);

class AsioAcceptor final : public Acceptor {
 public:
  AsioAcceptor(Roster& roster, LimitLog& limits, Serve serve)
      : roster_(roster), limits_(limits), serve_(std::move(serve)) {}

  ~AsioAcceptor() override { loop_.stop(); }

  // Throws if it cannot listen.
  void Start(const Options& options) {
    const std::string_view address = options.address;
    const size_t colon = address.rfind(':');
    const std::string_view host =
        absl::StripSuffix(absl::StripPrefix(address.substr(0, colon), "["), "]");
    const tcp::endpoint first =
        *tcp::resolver(loop_)
             .resolve(host == "localhost" ? "127.0.0.1" : host, address.substr(colon + 1),
                      tcp::resolver::numeric_service)
             .begin();
    Listen(first, /*v6_only=*/false);
    port_ = ports_.front().acceptor.local_endpoint().port();
    if (options.ipv6_too && (host == "localhost" || host == "0.0.0.0")) {
      const auto twin =
          host == "localhost" ? asio::ip::address_v6::loopback() : asio::ip::address_v6::any();
      // The machine may have no IPv6.
      IgnoringErrors([&] { Listen({twin, port_}, /*v6_only=*/true); });
    }
    thread_ = std::jthread([this] {
      while (!loop_.stopped()) IgnoringErrors([this] { loop_.run(); });
    });
  }

  int port() const override { return port_; }

 private:
  struct Port {
    tcp::acceptor acceptor;
    asio::steady_timer pause;
  };

  void Listen(const tcp::endpoint& endpoint, bool v6_only) {
    tcp::acceptor acceptor(loop_, endpoint.protocol());
    acceptor.set_option(tcp::acceptor::reuse_address(true));
    if (endpoint.address().is_v6()) acceptor.set_option(asio::ip::v6_only(v6_only));
    acceptor.bind(endpoint);
    acceptor.listen();
    Accept(ports_.emplace_back(std::move(acceptor), asio::steady_timer(loop_)));
  }

  void Accept(Port& port) {
    port.acceptor.async_accept([this, &port](Error error, tcp::socket socket) {
      if (error) {
        port.pause.expires_after(kAcceptPause);
        return port.pause.async_wait([this, &port](Error /*cancelled*/) { Accept(port); });
      }
      Accept(port);
      socket.set_option(tcp::no_delay(true));
      socket.native_non_blocking(true);
      const absl::Status refusal = Admit(socket);
      serve_(socket.release(), refusal);
    });
  }

  absl::Status Admit(tcp::socket& socket) {
    const Roster::Verdict verdict =
        roster_.Admit(socket.native_handle(), socket.remote_endpoint().port());
    if (verdict == Roster::Verdict::kAdmitted) return absl::OkStatus();
    const bool is_full = verdict == Roster::Verdict::kFull;
    const absl::Status why =
        PastLimit(Limit::kConnections,
                  absl::StrCat("port ", port_, " has its ", roster_.most(), " connections",
                               is_full ? ", all busy; retry later or elsewhere"
                                       : ", so an idle one was closed"));
    limits_.Note(why);
    return is_full ? why : absl::OkStatus();
  }

  Roster& roster_;
  LimitLog& limits_;
  const Serve serve_;
  asio::io_context loop_;
  std::deque<Port> ports_;
  uint16_t port_ = 0;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Acceptor>> Acceptor::Open(const Options& options, Roster& roster,
                                                         LimitLog& limits, Serve serve) {
  auto acceptor = std::make_unique<AsioAcceptor>(roster, limits, std::move(serve));
  try {
    acceptor->Start(options);
  } catch (const boost::system::system_error& error) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", options.address, ": ",
                                               error.code().message(), "; choose another with --",
                                               options.setting));
  }
  return acceptor;
}

int64_t WithinDescriptorLimit(int64_t wanted) {
  rlimit descriptors = {.rlim_cur = RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return static_cast<int64_t>(std::min<rlim_t>(wanted, descriptors.rlim_cur / 4 * 3));
}

}  // namespace lengthwise
