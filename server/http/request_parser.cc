#include "server/http/request_parser.h"

#include <algorithm>
#include <cstdint>
#include <ctime>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "boost/beast/http/basic_parser.hpp"
#include "boost/beast/http/status.hpp"

#include "core/base/limits.h"
#include "server/http/errors.h"

namespace lengthwise::http {

namespace beast = boost::beast::http;

class RequestParser::Impl final : public beast::basic_parser</*isRequest=*/true> {
 public:
  Request request;
  size_t max_body_bytes = 0;
  int version = 0;

 private:
  using Error = boost::system::error_code;
  using Text = boost::beast::string_view;

  void on_request_impl(beast::verb /*verb*/, Text method, Text target, int number,
                       Error& /*error*/) override {
    request.method = method;
    request.target = target;
    version = number;
  }

  void on_field_impl(beast::field field, Text name, Text value, Error& error) override {
    // A proxy in front might find the body's end elsewhere.
    if (field == beast::field::transfer_encoding && !absl::EqualsIgnoreCase(value, "chunked")) {
      error = beast::error::bad_transfer_encoding;
    }
    request.headers.emplace_back(absl::AsciiStrToLower(name), value);
  }

  size_t on_body_impl(Text bytes, Error& /*error*/) override {
    request.body.append(bytes.data(), bytes.size());
    return bytes.size();
  }

  size_t on_chunk_body_impl(uint64_t /*left*/, Text bytes, Error& error) override {
    return on_body_impl(bytes, error);
  }

  // NOLINTBEGIN(readability-named-parameter)
  void on_response_impl(int, Text, int, Error&) override {}
  void on_trailer_field_impl(beast::field, Text, Text, Error&) override {}
  void on_header_impl(Error&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, Error&) override {}
  void on_chunk_header_impl(uint64_t, Text, Error&) override {}
  void on_finish_impl(Error&) override {}
  // NOLINTEND(readability-named-parameter)
};

RequestParser::RequestParser(size_t max_body_bytes) : impl_(std::make_unique<Impl>()) {
  impl_->max_body_bytes = max_body_bytes;
  impl_->body_limit(max_body_bytes);
  impl_->header_limit(kMostHeadBytes);
}

RequestParser::~RequestParser() = default;

absl::StatusOr<size_t> RequestParser::Feed(std::string_view bytes) {
  if (bytes.empty()) return 0;
  // Some clients end a body with a line break that they do not count.
  if (!impl_->got_some() && (bytes.front() == '\r' || bytes.front() == '\n'))
    return std::min(bytes.find_first_not_of("\r\n"), bytes.size());
  impl_->eager(has_head());
  boost::system::error_code error;
  const size_t used = impl_->put(boost::asio::buffer(bytes), error);
  const bool waits = error == beast::error::need_more;
  if (error == beast::error::header_limit || (waits && bytes.size() - used > kMostHeadBytes)) {
    return Refusal(Fault::kHeadTooLarge,
                   absl::StrCat("the headers may have at most ", kMostHeadBytes, " bytes"));
  }
  if (error == beast::error::body_limit) {
    return PastLimit(Limit::kMessageBytes,
                     absl::StrCat("the body may have at most ", impl_->max_body_bytes,
                                  " bytes (max_message_bytes); send less in each request"));
  }
  if (!error || waits) return used;
  return Refusal(Fault::kMalformed,
                 absl::StrCat("this port takes HTTP/1.1, and the request is not that (",
                              error.message(), "); gRPC has a port of its own"));
}

bool RequestParser::has_head() const { return impl_->is_header_done(); }
bool RequestParser::done() const { return impl_->is_done(); }
bool RequestParser::keep_alive() const { return impl_->keep_alive(); }
bool RequestParser::is_http_1_0() const { return impl_->version == 10; }
Request& RequestParser::request() { return impl_->request; }

std::string FormatHead(const Response& response, bool keep_alive, Framing framing) {
  thread_local std::time_t second = 0;
  thread_local std::string date;
  if (const std::time_t now = std::time(nullptr); std::exchange(second, now) != now)
    date = absl::FormatTime("%a, %d %b %Y %H:%M:%S GMT", absl::FromTimeT(now), absl::UTCTimeZone());
  const std::string_view reason = beast::obsolete_reason(beast::int_to_status(response.status));
  std::string head = absl::StrCat("HTTP/1.1 ", response.status, " ", reason, "\r\nDate: ", date,
                                  "\r\nConnection: ", keep_alive ? "keep-alive" : "close", "\r\n");
  if (framing == Framing::kLength)
    absl::StrAppend(&head, "Content-Length: ", response.body.size(), "\r\n");
  if (framing == Framing::kChunks) head += "Transfer-Encoding: chunked\r\n";
  if (!response.body.empty())
    absl::StrAppend(&head, "Content-Type: ", response.content_type, "\r\n");
  for (const auto& [name, value] : response.headers)
    absl::StrAppend(&head, name, ": ", value, "\r\n");
  return head.append("\r\n");
}

}  // namespace lengthwise::http
