// Which spans are kept and where they go, as the standard OTEL_* variables say.
#ifndef LENGTHWISE_SERVER_TELEMETRY_EXPORT_H_
#define LENGTHWISE_SERVER_TELEMETRY_EXPORT_H_

#include <memory>

#include "opentelemetry/sdk/trace/processor.h"
#include "opentelemetry/sdk/trace/sampler.h"

namespace lengthwise {

// As OpenTelemetry's specification asks, these two warn of a value that they do not know, and go
// on.

// Null unless the variables ask for traces. It exports from a thread of its own, and drops the
// spans that its queue has no room for.
std::unique_ptr<opentelemetry::sdk::trace::SpanProcessor> MakeSpanProcessor();

std::unique_ptr<opentelemetry::sdk::trace::Sampler> MakeSampler();

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_TELEMETRY_EXPORT_H_
