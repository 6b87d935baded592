// What is told of each request and batch, for traces and the request log. It holds no text or
// tensor of a caller's, and so no error's message, which might quote one.
#ifndef LENGTHWISE_SERVER_DISPATCH_TELEMETRY_H_
#define LENGTHWISE_SERVER_DISPATCH_TELEMETRY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

#include "core/base/span_id.h"
#include "core/engine/observer.h"
#include "server/dispatch/codec.h"

namespace lengthwise {

// A request's place in a trace: the caller's, or else a new one.
struct TraceContext {
  SpanId id;
  std::optional<SpanId> parent;
  std::string state;     // The caller's `tracestate`, if it was valid.
  bool sampled = false;  // Whether its spans are exported.
};

struct RequestRecord {
  struct Interval {
    TimePoint start;
    TimePoint end;
  };

  std::string_view method;  // As in Caller.
  std::string_view route;
  bool secure = false;
  TraceContext trace;
  std::string model;  // Empty if it reached none, as is the version.
  std::string version;
  absl::StatusCode code = absl::StatusCode::kOk;
  int http_status = 0;  // Over HTTP, once there is a response.
  int64_t rows = 0;

  Interval whole;  // Until the transport has sent its reply.
  std::optional<Interval> tokenizing;
  std::optional<TimePoint> submitted;  // To its model, which then fills in `timings`.
  Timings timings;
};

struct BatchRecord {
  std::string model;
  std::string version;
  BatchReport report;
  absl::StatusCode code = absl::StatusCode::kOk;
  TimePoint ended;
  std::vector<SpanId> requests;  // Those that are sampled. At least one.
};

// Thread-safe. No call waits for anything outside the process.
class Telemetry {
 public:
  virtual ~Telemetry() = default;

  virtual TraceContext Continue(const Caller& caller) = 0;
  virtual void Record(RequestRecord request) = 0;
  virtual SpanId Record(BatchRecord batch) = 0;  // Returns its span.
};

inline RequestRecord OpenRecord(Telemetry& telemetry, const Caller& caller, TimePoint arrived) {
  return {.method = caller.method,
          .route = caller.route,
          .secure = caller.secure,
          .trace = telemetry.Continue(caller),
          .whole = {arrived, arrived}};
}

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_TELEMETRY_H_
