// A status, as each kind of client expects to hear it.
#ifndef LENGTHWISE_SERVER_HTTP_ERRORS_H_
#define LENGTHWISE_SERVER_HTTP_ERRORS_H_

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"

#include "server/http/message.h"

namespace lengthwise::http {

enum class Dialect : uint8_t { kOpenInference, kOpenAi, kTei, kCohere };

// What HTTP tells apart and a status code does not.
enum class Fault : uint8_t {
  kMalformed,
  kEmpty,
  kWrongTask,
  kForeignOrigin,
  kNoRoute,
  kWrongMethod,
  kTooSlow,
  kTooLarge,
  kHeadTooLarge,
  kUnknownEncoding,
};

// InvalidArgument, with `fault` attached.
absl::Status Refusal(Fault fault, std::string_view message);

// `ready` is whether the server is, which tells overload from starting and stopping.
Response ErrorResponse(Dialect dialect, const absl::Status& error, bool ready);

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_ERRORS_H_
