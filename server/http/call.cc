#include "server/http/call.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/base/limits.h"
#include "core/base/status.h"

namespace lengthwise::http {

absl::StatusOr<Json> Call::ReadJson(size_t size) {
  // Parsing takes many times the text's size for a moment, so large ones go one at a time.
  constexpr int64_t kPartOverJson = 8;
  const size_t most = std::min(site.budget.part / kPartOverJson, int64_t{64} << 20);
  const std::string_view text = std::string_view(request.body).substr(0, size);
  if (text.size() > most) {
    return PastLimit(Limit::kMessageBytes,
                     absl::StrCat("JSON may have at most ", most,
                                  " bytes; send less in each request, or send tensors as binary"));
  }
  json = std::make_unique<JsonDocument>(text.empty() ? "{}" : text);
  ABSL_RETURN_IF_ERROR(About("the body", json->status()));
  if (json->root().kind() != Json::Kind::kObject) return Invalid("the body must be a JSON object");
  return json->root();
}

}  // namespace lengthwise::http
