#include "server/http/compression.h"

#include <array>
#include <limits>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

#include "core/base/status.h"
#include "server/dispatch/zipping.h"
#include "server/http/errors.h"

namespace lengthwise::http {
namespace {

constexpr auto kEncodings = std::to_array<std::string_view>({"gzip", "deflate", "identity"});

std::optional<std::string_view> FindEncoding(std::string_view name) {
  for (const std::string_view known : kEncodings) {
    if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(name), known)) return known;
  }
  return std::nullopt;
}

}  // namespace

absl::Status InflateBody(int64_t limit, Request& request) {
  const std::string_view name = request.Header("content-encoding").value_or("identity");
  const std::optional<std::string_view> encoding = FindEncoding(name);
  if (!encoding) {
    return Refusal(Fault::kUnknownEncoding,
                   "Content-Encoding " + Quote(name) + " is not offered; use gzip or deflate");
  }
  if (encoding == "identity") return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(request.body, Inflate(request.body, limit));
  return absl::OkStatus();
}

std::optional<std::string_view> ChooseEncoding(std::string_view accepted) {
  std::optional<std::string_view> best;
  double best_weight = 0;
  for (const std::string_view offer : absl::StrSplit(accepted, ',')) {
    const std::optional<std::string_view> encoding = FindEncoding(offer.substr(0, offer.find(';')));
    const size_t equals = offer.find('=');
    double weight = 1;
    if (equals != std::string_view::npos && !absl::SimpleAtod(offer.substr(equals + 1), &weight)) {
      continue;
    }
    if (encoding && weight > best_weight) {
      best = encoding;
      best_weight = weight;
    }
  }
  return best == "identity" ? std::nullopt : best;
}

void Compress(std::string_view encoding, Response& response) {
  if (response.body.size() > std::numeric_limits<int>::max()) return;
  response.body = Deflate(response.body, /*as_gzip=*/encoding == "gzip");
  response.headers.emplace_back("Content-Encoding", encoding);
}

}  // namespace lengthwise::http
