// The line that `log_requests` writes for each request.
#ifndef LENGTHWISE_SERVER_TELEMETRY_REQUEST_LOG_H_
#define LENGTHWISE_SERVER_TELEMETRY_REQUEST_LOG_H_

#include <string>

#include "server/dispatch/telemetry.h"

namespace lengthwise {

// "POST /v2/models/*/infer", or over gRPC "inference.GRPCInferenceService/ModelInfer".
std::string CallName(const RequestRecord& request);

// As key=value pairs. Those of steps that it did not reach are left out.
void LogRequest(const RequestRecord& request);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_TELEMETRY_REQUEST_LOG_H_
