// gzip and deflate, for bodies.
#ifndef LENGTHWISE_SERVER_HTTP_COMPRESSION_H_
#define LENGTHWISE_SERVER_HTTP_COMPRESSION_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"

#include "server/http/message.h"

namespace lengthwise::http {

// Undoes the request's Content-Encoding, if it has one. It stops as soon as `limit` bytes are
// passed.
absl::Status InflateBody(int64_t limit, Request& request);

// "gzip", "deflate", or nothing: that of highest weight in an Accept-Encoding, and then the first.
std::optional<std::string_view> ChooseEncoding(std::string_view accepted);

// `encoding` is one that ChooseEncoding gave. A body that zlib cannot take at once stays as it is.
void Compress(std::string_view encoding, Response& response);

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_COMPRESSION_H_
