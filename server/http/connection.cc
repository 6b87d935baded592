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
  Connection(tcp::socket socket, absl::Status refusal, Commons& commons)
      : socket_(std::move(socket)),
        timer_(socket_.get_executor()),
        commons_(commons),
        site_(commons.router.site()),
        refusal_(std::move(refusal)) {
    Error gone;
    const tcp::endpoint remote = socket_.remote_endpoint(gone);
    host_ = remote.address().to_string();
    remote_port_ = remote.port();
    if (!refusal_.ok()) ++commons_.over_limit;
  }

  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  ~Connection() {
    Hold(0);
    if (!refusal_.ok()) --commons_.over_limit;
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
  using Pieces = std::array<std::string, 3>;
  using Then = absl::AnyInvocable<void() &&>;

  enum class State : uint8_t { kReading, kRunning, kWriting, kLingering, kClosed };

  void NextRequest() {
    state_ = State::kReading;
    busy_.reset();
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
    if (error == asio::error::eof && state_ == State::kRunning && !tls_) return SeeIfItListens();
    // A caller that has only stopped sending may still read the reply that is going out.
    if (error && state_ != State::kWriting) return Close();
    if (error) return;
    unparsed_.append(chunk_.data(), size);
    Advance();
  }

  // A caller that has only stopped sending looks like one that has gone, until it is sent
  // something. Every response begins alike, so the first byte can go now.
  void SeeIfItListens() {
    if (framing_ != Framing::kLength || sent_ahead_ > 0) return;
    Error error;
    sent_ahead_ = socket_.send(asio::buffer("H", 1), /*flags=*/0, error);
    socket_.async_wait(tcp::socket::wait_error, [weak = weak_from_this()](Error cancelled) {
      if (const std::shared_ptr<Connection> self = weak.lock(); self && !cancelled) self->Close();
    });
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
    // It has been counted as a connection.
    if (!refusal_.ok() && !Router::IsProbe(head))
      return Refuse(absl::UnavailableError(refusal_.message()));
    if (std::optional<Response> refusal = commons_.router.Screen(head)) {
      NoteRequest(/*whole=*/parser_->done());
      return Respond(*std::move(refusal));
    }
    if (parser_->done()) return Run();
    SetDeadline();
    if (absl::EqualsIgnoreCase(head.Header("expect").value_or(""), "100-continue") &&
        !parser_->is_http_1_0()) {
      state_ = State::kWriting;
      Write({std::string(kContinue)}, [this] { OnContinued(); });
    }
  }

  void OnContinued() {
    if (state_ == State::kClosed) return;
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
    keep_alive_ = whole && parser_->keep_alive() && refusal_.ok();
    takes_chunks_ = !parser_->is_http_1_0();
    busy_ = commons_.roster.MarkBusy(remote_port_);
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
    auto send_part = [self = shared_from_this()](Response part, Then sent) {
      asio::post(self->timer_.get_executor(),
                 [self, part = std::move(part), sent = std::move(sent)]() mutable {
                   self->SendPart(std::move(part), std::move(sent));
                 });
    };
    pending_ = commons_.router.Handle(std::move(parser_->request()),
                                      {.connection = reinterpret_cast<size_t>(this), .host = host_},
                                      std::move(respond), std::move(send_part));
    Hold(0);
  }

  std::string HeadOf(const Response& response) {
    const Duration max_age = site_.settings.max_connection_age;
    keep_alive_ &=
        framing_ != Framing::kClose && !site_.parts.health.stopping() &&
        (max_age == Duration::zero() || std::chrono::steady_clock::now() - opened_ < max_age);
    return FormatHead(response, keep_alive_, framing_).erase(0, std::exchange(sent_ahead_, 0));
  }

  Pieces Frame(std::string head, std::string body) const {
    if (framing_ != Framing::kChunks || body.empty()) return {std::move(head), std::move(body)};
    absl::StrAppend(&head, absl::Hex(body.size()), "\r\n");
    return {std::move(head), std::move(body), "\r\n"};
  }

  // The caller has http_timeout for each part.
  void SendPart(Response part, Then sent) {
    if (state_ == State::kClosed) return std::move(sent)();
    const bool is_first = framing_ == Framing::kLength;
    framing_ = takes_chunks_ ? Framing::kChunks : Framing::kClose;
    std::string head = is_first ? HeadOf(part) : "";
    SetDeadline();
    Write(Frame(std::move(head), std::move(part.body)), [this, sent = std::move(sent)]() mutable {
      timer_.expires_at(kNever);
      std::move(sent)();
    });
  }

  void Respond(Response response) {
    const bool has_begun = framing_ != Framing::kLength;
    // A body with no last chunk tells the caller that it is not whole.
    if (has_begun && response.status != 200) Close();
    if (state_ == State::kClosed) {
      pending_ = {};
      return;
    }
    state_ = State::kWriting;
    parser_.reset();
    Hold(0);
    SetDeadline();
    std::string head = has_begun ? "" : HeadOf(response);
    Pieces pieces = Frame(std::move(head), head_only_ ? "" : std::move(response.body));
    if (std::exchange(framing_, Framing::kLength) == Framing::kChunks) pieces.back() += "0\r\n\r\n";
    Write(std::move(pieces), [this] {
      pending_ = {};
      if (state_ != State::kClosed) OnResponded();
    });
  }

  // Closing with bytes unread would reset the connection, and the caller might lose the response.
  void OnResponded() {
    if (keep_alive_) return NextRequest();
    state_ = State::kLingering;
    busy_.reset();
    Error ignored;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
    Advance();
  }

  // If that fails, it closes the connection before `then`.
  void Write(Pieces pieces, Then then) {
    outgoing_ = std::move(pieces);
    const std::array buffers = {asio::buffer(outgoing_[0]), asio::buffer(outgoing_[1]),
                                asio::buffer(outgoing_[2])};
    auto done = [self = shared_from_this(), then = std::move(then)](Error error,
                                                                    size_t /*size*/) mutable {
      for (std::string& sent : self->outgoing_) std::string().swap(sent);
      if (error) self->Close();
      std::move(then)();
    };
    tls_ ? asio::async_write(*tls_, buffers, std::move(done))
         : asio::async_write(socket_, buffers, std::move(done));
  }

  void SetDeadline() {
    timer_.expires_after(refusal_.ok() ? site_.settings.http_timeout : kMoment);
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
  const absl::Status refusal_;
  std::string host_;
  uint16_t remote_port_ = 0;
  const TimePoint opened_ = std::chrono::steady_clock::now();

  State state_ = State::kReading;
  bool reading_ = false;
  std::vector<char> chunk_;
  std::string unparsed_;
  std::optional<RequestParser> parser_;
  int64_t held_ = 0;  // Its part of Commons::incoming_bytes.

  bool keep_alive_ = false;
  bool head_only_ = false;
  bool takes_chunks_ = false;
  Framing framing_ = Framing::kLength;  // Another, once a part of the response has gone.
  size_t sent_ahead_ = 0;               // Of the head.
  Roster::Busy busy_;
  Dispatcher::Pending pending_;
  Pieces outgoing_;
};

}  // namespace

void ServeConnection(tcp::socket socket, const absl::Status& refusal, Commons& commons) {
  if (!refusal.ok() && commons.over_limit >= kSpareConnections) return;
  const auto executor = socket.get_executor();
  asio::post(executor, [connection = std::make_shared<Connection>(
                            std::move(socket), refusal, commons)] { connection->Start(); });
}

}  // namespace lengthwise::http
