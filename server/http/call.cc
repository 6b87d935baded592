#include "server/http/call.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace lengthwise::http {

absl::StatusOr<Json> Call::ReadJson(size_t size) {
  // Parsing takes many times the text's size for a moment, which no part of the budget counts.
  constexpr int64_t kPartOverJson = 8;
  const size_t most = std::min(site.budget.part / kPartOverJson, int64_t{64} << 20);
  const std::string_view text = std::string_view(request.body).substr(0, size);
  if (text.size() > most) {
    return Refusal(Fault::kBodyTooLarge,
                   absl::StrCat("JSON may have at most ", most,
                                " bytes; send less in each request, or send tensors as binary"));
  }
  json = std::make_unique<JsonBody>(text);
  ABSL_RETURN_IF_ERROR(json->status());
  return json->root();
}

}  // namespace lengthwise::http
