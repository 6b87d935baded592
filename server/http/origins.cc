#include "server/http/origins.h"

#include <algorithm>

#include "absl/strings/match.h"

#include "core/base/status.h"
#include "server/http/errors.h"

namespace lengthwise::http {

absl::StatusOr<Headers> CorsHeaders(const Request& request, std::span<const std::string> allowed) {
  const std::optional<std::string_view> origin = request.Header("origin");
  if (!origin) return Headers();
  const auto match = std::ranges::find_if(allowed, [&](const std::string& each) {
    return each == "*" || absl::EqualsIgnoreCase(each, *origin);
  });
  if (match == allowed.end()) {
    return Refusal(Fault::kForeignOrigin,
                   "pages from " + Quote(*origin) + " may not call; add that to --allowed-origins");
  }
  return Headers{{"Access-Control-Allow-Origin", *match},
                 {"Access-Control-Expose-Headers", "*"},
                 {"Vary", "Origin"}};
}

std::optional<Response> AnswerPreflight(const Request& request) {
  if (request.method != "OPTIONS" || !request.Header("access-control-request-method"))
    return std::nullopt;
  // The wildcard does not cover Authorization.
  return Response{.headers = {{"Access-Control-Allow-Methods", "GET, HEAD, POST"},
                              {"Access-Control-Allow-Headers", "*, Authorization"},
                              {"Access-Control-Max-Age", "600"}}};
}

}  // namespace lengthwise::http
