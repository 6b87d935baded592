#include "server/http/errors.h"

#include <optional>
#include <string>

#include "absl/strings/cord.h"

#include "core/base/limits.h"
#include "core/json/document.h"
#include "core/json/json_writer.h"
#include "core/tasks/pipeline.h"

namespace lengthwise::http {
namespace {

using absl::StatusCode;

constexpr std::string_view kFaultKey = "lengthwise/http.Fault";

std::optional<Fault> FaultOf(const absl::Status& error) {
  if (IsTooLarge(error)) return Fault::kTooLarge;
  if (IsMalformed(error)) return Fault::kMalformed;
  if (IsWrongTask(error)) return Fault::kWrongTask;
  const std::optional<absl::Cord> payload = error.GetPayload(kFaultKey);
  return payload ? std::optional(static_cast<Fault>((*payload)[0])) : std::nullopt;
}

int StatusOf(Fault fault, Dialect dialect) {
  switch (fault) {
    case Fault::kMalformed:
    case Fault::kEmpty:
      break;
    case Fault::kWrongTask:
      return dialect == Dialect::kTei ? 424 : 400;
    case Fault::kForeignOrigin:
      return 403;
    case Fault::kNoRoute:
      return 404;
    case Fault::kWrongMethod:
      return 405;
    case Fault::kTooSlow:
      return 408;
    case Fault::kTooLarge:
      return 413;
    case Fault::kHeadTooLarge:
      return 431;
    case Fault::kUnknownEncoding:
      return dialect == Dialect::kOpenInference ? 501 : 415;
  }
  return 400;
}

int StatusOf(StatusCode code, Dialect dialect, bool ready) {
  const bool tei = dialect == Dialect::kTei;
  switch (code) {
    case StatusCode::kInvalidArgument:
      return tei ? 422 : 400;
    case StatusCode::kUnauthenticated:
      return 401;
    case StatusCode::kNotFound:
      return 404;
    case StatusCode::kUnimplemented:
      return 501;
    case StatusCode::kUnavailable:
      return tei && ready ? 429 : 503;
    case StatusCode::kDeadlineExceeded:
      return 504;
    default:
      return tei ? 424 : 500;
  }
}

std::string_view TeiType(int status, std::optional<Fault> fault) {
  if (fault == Fault::kEmpty) return "Empty";
  if (status == 424) return "Backend";
  if (status == 429) return "Overloaded";
  return status == 503 ? "Unhealthy" : "Validation";
}

std::optional<std::string_view> OpenAiCode(StatusCode code) {
  if (code == StatusCode::kNotFound) return "model_not_found";
  if (code == StatusCode::kUnauthenticated) return "invalid_api_key";
  return std::nullopt;
}

}  // namespace

absl::Status Refusal(Fault fault, std::string_view message) {
  absl::Status status = absl::InvalidArgumentError(message);
  status.SetPayload(kFaultKey, absl::Cord(std::string(1, static_cast<char>(fault))));
  return status;
}

Response ErrorResponse(Dialect dialect, const absl::Status& error, bool ready) {
  const std::optional<Fault> fault = FaultOf(error);
  Response response{.status =
                        fault ? StatusOf(*fault, dialect) : StatusOf(error.code(), dialect, ready)};
  if (absl::IsUnavailable(error)) response.headers.emplace_back("Retry-After", "1");
  if (absl::IsUnauthenticated(error)) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  JsonWriter json(response.body);
  json.Object([&] {
    if (dialect != Dialect::kOpenAi) {
      json.Member(dialect == Dialect::kCohere ? "message" : "error", error.message());
      if (dialect == Dialect::kTei) json.Member("error_type", TeiType(response.status, fault));
      return;
    }
    json.Key("error").Object([&] {
      json.Member("message", error.message());
      json.Member("type", response.status < 500 ? "invalid_request_error" : "server_error");
      json.Member("param", nullptr).Member("code", OpenAiCode(error.code()));
    });
  });
  return response;
}

}  // namespace lengthwise::http
