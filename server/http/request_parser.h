// From the bytes of HTTP/1.1 to one request. It knows nothing of sockets.
#ifndef LENGTHWISE_SERVER_HTTP_REQUEST_PARSER_H_
#define LENGTHWISE_SERVER_HTTP_REQUEST_PARSER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

#include "server/http/message.h"

namespace lengthwise::http {

// Of the request line and the headers together.
inline constexpr size_t kMostHeadBytes = size_t{16} << 10;

class RequestParser {
 public:
  explicit RequestParser(size_t max_body_bytes);
  ~RequestParser();

  // Returns how many of `bytes` it has used; give it the rest again, with more. One call never goes
  // past the end of the head, or of the request. After an error it is of no further use.
  absl::StatusOr<size_t> Feed(std::string_view bytes);

  bool has_head() const;
  bool done() const;

  // These two require has_head.
  bool keep_alive() const;
  bool is_http_1_0() const;

  // As much as has been read. The body takes memory only as it arrives.
  Request& request();

 private:
  class Impl;

  std::unique_ptr<Impl> impl_;
};

// How a caller finds the end of a body.
enum class Framing : uint8_t { kLength, kChunks, kClose };

// The status line and the headers, with the blank line after them.
std::string FormatHead(const Response& response, bool keep_alive, Framing framing);

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_REQUEST_PARSER_H_
