// Which spans are kept and where they go, as the standard OTEL_* variables say.
#ifndef LENGTHWISE_SERVER_TELEMETRY_EXPORT_H_
#define LENGTHWISE_SERVER_TELEMETRY_EXPORT_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "opentelemetry/context/propagation/text_map_propagator.h"
#include "opentelemetry/proto/collector/trace/v1/trace_service.pb.h"
#include "opentelemetry/sdk/trace/sampler.h"

#include "core/base/time.h"

namespace lengthwise {

using ExportRequest = opentelemetry::proto::collector::trace::v1::ExportTraceServiceRequest;

// Waits for the collector, and logs a failure. The SDK's exporters take spans one by one instead,
// and spend most of their time allocating and copying them.
using Exporter = absl::AnyInvocable<void(const ExportRequest&)>;

struct ExportLimits {
  size_t queue = 0;     // The most requests and batches that wait.
  size_t spans = 0;     // The most in one export.
  Duration delay = {};  // The longest between two exports.
};

// As OpenTelemetry's specification asks, these warn of a value that they do not know, and go on.

// Null unless the variables ask for traces.
Exporter MakeExporter();

ExportLimits ReadExportLimits();

std::unique_ptr<opentelemetry::sdk::trace::Sampler> MakeSampler();

// The forms in which a caller may name its trace.
using Propagators =
    std::vector<std::unique_ptr<opentelemetry::context::propagation::TextMapPropagator>>;
Propagators MakePropagators();

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_TELEMETRY_EXPORT_H_
