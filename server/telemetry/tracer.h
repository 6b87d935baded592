// Traces and the request log.
#ifndef LENGTHWISE_SERVER_TELEMETRY_TRACER_H_
#define LENGTHWISE_SERVER_TELEMETRY_TRACER_H_

#include <memory>

#include "server/dispatch/telemetry.h"

namespace lengthwise {

class Tracer : public Telemetry {
 public:
  // Null if no line is wanted for each request, and the OTEL_* variables ask for no traces.
  static std::unique_ptr<Tracer> Create(bool log_requests);

  // Exports the spans that wait. If that fails, destroying it may take as long as a collector does.
  virtual bool Flush(Duration patience) = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_TELEMETRY_TRACER_H_
