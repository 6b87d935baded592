// Which web pages may call. A browser names the page in the header Origin, and sends a simple POST
// even where the page may not read the reply, so a foreign one is refused outright.
#ifndef LENGTHWISE_SERVER_HTTP_ORIGINS_H_
#define LENGTHWISE_SERVER_HTTP_ORIGINS_H_

#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"

#include "server/http/message.h"

namespace lengthwise::http {

// The CORS headers for any response to `request`, which are none unless a page sent it. An error if
// that page's origin is not among `allowed`.
absl::StatusOr<Headers> CorsHeaders(const Request& request, std::span<const std::string> allowed);

// What a browser is told when it asks leave for a request. Nothing if `request` is no such
// question.
std::optional<Response> AnswerPreflight(const Request& request);

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_ORIGINS_H_
