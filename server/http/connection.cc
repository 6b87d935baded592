#include "server/http/connection.h"

#include <array>
#include <chrono>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "boost/asio/post.hpp"
#include "boost/asio/ssl/stream.hpp"
#include "boost/asio/steady_timer.hpp"
#include "boost/asio/write.hpp"

#include "server/http/request_parser.h"

namespace lengthwise::http {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Error = boost::system::error_code;

constexpr size_t kSmallRead = size_t{4} << 10;
constexpr size_t kLargeRead = size_t{64} << 10;

// So many connections over the limit are told why. Each has only a moment.
constexpr int64_t kSpareConnections = 64;
constexpr Duration kMoment = std::chrono::seconds(1);

// Bodies on their way in have half of that part of the budget. gRPC's intake plans for the other.
constexpr int64_t kPartOverIncoming = 2;

constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";

// A read is nearly always under way, even while a request runs, since that is how a caller is seen
// to have gone. Requests are taken one at a time, so those that are sent ahead wait their turn.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, Commons& commons)
      : socket_(std::move(socket)),
        timer_(socket_.get_executor()),
        commons_(commons),
        site_(commons.router.site()),
        over_limit_(++commons.connections > commons.most_connections) {}

  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  ~Connection() {
    Hold(0);
    --commons_.connections;
  }

  void Start() {
    {
      const MutexLock lock(commons_.tls_mutex);
      tls_context_ = commons_.tls;
    }
    if (!tls_context_) return NextRequest();
    SetDeadline();
    tls_.emplace(socket_, *tls_context_)
        .async_handshake(asio::ssl::stream_base::server, [self = shared_from_this()](Error error) {
          error ? self->Close() : self->NextRequest();
        });
  }

 private:
  enum class State : uint8_t { kReading, kRunning, kWriting, kLingering, kClosed };

  void NextRequest() {
    state_ = State::kReading;
    parser_.emplace(site_.budget.max_message_bytes);
    SetDeadline();
    Advance();
  }

  void Advance() {
    if (state_ == State::kLingering) unparsed_.clear();
    if (state_ == State::kReading) Parse();
    if (state_ == State::kClosed || reading_ || unparsed_.size() > kMostHeadBytes) return;
    reading_ = true;
    const bool in_body = state_ != State::kRunning && (held_ > 0 || state_ == State::kLingering);
    if (const size_t size = in_body ? kLargeRead : kSmallRead; chunk_.size() != size) {
      chunk_ = std::vector<char>(size);
    }
    auto done = [self = shared_from_this()](Error error, size_t size) {
      self->OnRead(error, size);
    };
    tls_ ? tls_->async_read_some(asio::buffer(chunk_), std::move(done))
         : socket_.async_read_some(asio::buffer(chunk_), std::move(done));
  }

  void OnRead(Error error, size_t size) {
    reading_ = false;
    // A caller that has only stopped sending may still read the reply that is going out.
    if (error && state_ != State::kWriting) return Close();
    if (error) return;
    unparsed_.append(chunk_.data(), size);
    Advance();
  }

  void Parse() {
    size_t used = 0;
    for (size_t step = 1; state_ == State::kReading && step > 0 && used < unparsed_.size();
         used += step) {
      step = Feed(std::string_view(unparsed_).substr(used));
    }
    unparsed_.erase(0, used);
    if (unparsed_.empty() && unparsed_.capacity() > kSmallRead && held_ == 0)
      unparsed_.shrink_to_fit();
  }

  // Returns how many it has used.
  size_t Feed(std::string_view bytes) {
    const bool had_head = parser_->has_head();
    const absl::StatusOr<size_t> used = parser_->Feed(bytes);
    if (!used.ok()) {
      Refuse(used.status());
    } else if (!Hold(std::ssize(parser_->request().body))) {
      Refuse(absl::UnavailableError(
          "too many requests are arriving at once for memory_budget; retry later or elsewhere"));
    } else if (!had_head && parser_->has_head()) {
      OnHead();
    } else if (parser_->done()) {
      Run();
    }
    return used.value_or(bytes.size());
  }

  void OnHead() {
    const Request& head = parser_->request();
    if (over_limit_) {
      return Refuse(absl::UnavailableError(
          absl::StrCat("the server has its ", commons_.most_connections,
                       " connections (max_http_connections); retry later or elsewhere")));
    }
    if (std::optional<Response> refusal = commons_.router.Screen(head)) {
      NoteRequest(/*whole=*/parser_->done());
      return Respond(*std::move(refusal));
    }
    if (parser_->done()) return Run();
    SetDeadline();
    if (absl::EqualsIgnoreCase(head.Header("expect").value_or(""), "100-continue") &&
        !parser_->is_http_1_0()) {
      state_ = State::kWriting;
      Write(std::string(kContinue), "", &Connection::OnContinued);
    }
  }

  void OnContinued() {
    state_ = State::kReading;
    Advance();
  }

  // Counts the body so far. False if there is no room for it to grow.
  bool Hold(int64_t bytes) {
    const int64_t more = bytes - std::exchange(held_, bytes);
    // A small one needs no more than its connection does, and must not be kept out by large ones.
    return (commons_.incoming_bytes += more) <= site_.budget.part / kPartOverIncoming ||
           more <= 0 || std::cmp_less_equal(bytes, kMostHeadBytes);
  }

  // What is left of a request that was not read whole would be taken for the next.
  void NoteRequest(bool whole) {
    keep_alive_ = whole && parser_->keep_alive();
    head_only_ = parser_->request().method == "HEAD";
  }

  void Refuse(const absl::Status& why) {
    NoteRequest(/*whole=*/false);
    Respond(commons_.router.Refuse(parser_->request(), why));
  }

  void Run() {
    state_ = State::kRunning;
    timer_.expires_at(kNever);
    NoteRequest(/*whole=*/true);
    auto respond = [self = shared_from_this()](Response response) mutable {
      const auto executor = self->timer_.get_executor();
      asio::post(executor, [self = std::move(self), response = std::move(response)]() mutable {
        self->Respond(std::move(response));
      });
    };
    pending_ = commons_.router.Handle(std::move(parser_->request()), reinterpret_cast<PeerId>(this),
                                      std::move(respond));
    Hold(0);
  }

  void Respond(Response response) {
    if (state_ == State::kClosed) {
      pending_ = {};
      return;
    }
    state_ = State::kWriting;
    parser_.reset();
    Hold(0);
    const Duration max_age = site_.settings.max_connection_age;
    keep_alive_ &=
        !site_.parts.health.stopping() &&
        (max_age == Duration::zero() || std::chrono::steady_clock::now() - opened_ < max_age);
    SetDeadline();
    std::string head = FormatHead(response, keep_alive_);
    Write(std::move(head), head_only_ ? "" : std::move(response.body), &Connection::OnResponded);
  }

  // Closing with bytes unread would reset the connection, and the caller might lose the response.
  void OnResponded() {
    if (keep_alive_) return NextRequest();
    state_ = State::kLingering;
    Error ignored;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
    Advance();
  }

  void Write(std::string head, std::string body, void (Connection::*then)()) {
    outgoing_ = {std::move(head), std::move(body)};
    const std::array buffers = {asio::buffer(outgoing_[0]), asio::buffer(outgoing_[1])};
    auto done = [self = shared_from_this(), then](Error error, size_t /*size*/) {
      for (std::string& sent : self->outgoing_) std::string().swap(sent);
      self->pending_ = {};
      error || self->state_ == State::kClosed ? self->Close() : (*self.*then)();
    };
    tls_ ? asio::async_write(*tls_, buffers, std::move(done))
         : asio::async_write(socket_, buffers, std::move(done));
  }

  void SetDeadline() {
    timer_.expires_after(over_limit_ ? kMoment : site_.settings.http_timeout);
    timer_.async_wait([weak = weak_from_this()](Error /*cancelled*/) {
      const std::shared_ptr<Connection> self = weak.lock();
      if (self && self->timer_.expiry() <= std::chrono::steady_clock::now()) self->OnDeadline();
    });
  }

  void OnDeadline() {
    const bool has_begun = state_ == State::kReading && parser_ &&
                           (!unparsed_.empty() || !parser_->request().method.empty());
    if (!has_begun) return Close();
    Refuse(
        Refusal(Fault::kTooSlow, "the request did not arrive within http_timeout; send it faster"));
  }

  void Close() {
    if (std::exchange(state_, State::kClosed) == State::kRunning) pending_.Cancel();
    Error ignored;
    std::ignore = socket_.close(ignored);
  }

  tcp::socket socket_;
  std::shared_ptr<asio::ssl::context> tls_context_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  asio::steady_timer timer_;
  Commons& commons_;
  const Site& site_;
  const bool over_limit_;
  const TimePoint opened_ = std::chrono::steady_clock::now();

  State state_ = State::kReading;
  bool reading_ = false;
  std::vector<char> chunk_;
  std::string unparsed_;
  std::optional<RequestParser> parser_;
  int64_t held_ = 0;  // Its part of Commons::incoming_bytes.

  bool keep_alive_ = false;
  bool head_only_ = false;
  Dispatcher::Pending pending_;
  std::array<std::string, 2> outgoing_;
};

}  // namespace

void ServeConnection(tcp::socket socket, Commons& commons) {
  if (commons.connections >= commons.most_connections + kSpareConnections) return;
  Error ignored;
  std::ignore = socket.set_option(tcp::no_delay(true), ignored);
  const auto executor = socket.get_executor();
  asio::post(executor, [connection = std::make_shared<Connection>(std::move(socket), commons)] {
    connection->Start();
  });
}

}  // namespace lengthwise::http
