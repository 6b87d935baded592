#include "server/http/route_codec.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"

#include "server/dispatch/zipping.h"
#include "server/http/compression.h"

namespace lengthwise::http {

Codec::Arrival RouteCodec::Measure() {
  const int64_t bytes = std::ssize(request_->body);
  const int64_t plain = request_->Header("content-encoding")
                            ? MostInflated(bytes, call_.site.budget.max_message_bytes)
                            : bytes;
  int64_t json = 0;
  if (!absl::SimpleAtoi(request_->Header("inference-header-content-length").value_or(""), &json) ||
      call_.dialect != Dialect::kOpenInference) {
    json = plain;
  }
  return {.bytes = bytes,
          .work_bytes = plain + kDocumentOverText * std::clamp<int64_t>(json, 0, plain)};
}

absl::StatusOr<Codec::Envelope> RouteCodec::Open() {
  const absl::Cleanup free_body = [this] {
    call_.json.reset();
    std::string().swap(request_->body);
  };
  ABSL_RETURN_IF_ERROR(InflateBody(call_.site.budget.max_message_bytes, *request_));
  ABSL_ASSIGN_OR_RETURN(Outcome outcome, handler_(call_));
  own_ = std::get<std::unique_ptr<HttpCodec>>(std::move(outcome));
  return own_->Open();
}

}  // namespace lengthwise::http
