#include "server/telemetry/tracer.h"

#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "opentelemetry/common/key_value_iterable.h"
#include "opentelemetry/trace/context.h"
#include "opentelemetry/trace/span_context_kv_iterable.h"

#include "server/telemetry/export.h"
#include "server/telemetry/export_queue.h"
#include "server/telemetry/request_log.h"
#include "server/telemetry/spans.h"

namespace lengthwise {
namespace {

namespace otel = opentelemetry;

class CallersHeaders final : public otel::context::propagation::TextMapCarrier {
 public:
  explicit CallersHeaders(const Caller& caller) : caller_(caller) {}

  otel::nostd::string_view Get(otel::nostd::string_view name) const noexcept override {
    for (const auto& [key, value] : caller_.trace_headers) {
      if (absl::EqualsIgnoreCase(key, {name.data(), name.size()})) return value;
    }
    return "";
  }

  void Set(otel::nostd::string_view /*name*/,
           otel::nostd::string_view /*value*/) noexcept override {}

 private:
  const Caller& caller_;
};

// Not valid if the headers are missing or malformed. The last propagator that finds one wins.
otel::trace::SpanContext ParentOf(const Caller& caller, const Propagators& propagators) {
  if (caller.trace_headers.empty()) return otel::trace::SpanContext::GetInvalid();
  otel::context::Context found;
  for (const auto& propagator : propagators)
    found = propagator->Extract(CallersHeaders(caller), found);
  return otel::trace::GetSpan(found)->GetContext();
}

class OpenTelemetryTracer final : public Tracer {
 public:
  OpenTelemetryTracer(Exporter exporter, bool log_requests) : log_requests_(log_requests) {
    if (exporter == nullptr) return;
    sampler_ = MakeSampler();
    queue_ = std::make_unique<ExportQueue>(std::move(exporter), ReadExportLimits());
  }

  TraceContext Continue(const Caller& caller) override {
    const otel::trace::SpanContext parent = ParentOf(caller, propagators_);
    TraceContext trace;
    if (parent.IsValid()) {
      SpanId& id = trace.parent.emplace();
      parent.trace_id().CopyBytesTo(id.trace);
      parent.span_id().CopyBytesTo(id.span);
      trace.state = parent.trace_state()->ToHeader();
    }
    trace.id = NewSpanId(trace.parent ? &*trace.parent : nullptr);
    trace.sampled =
        sampler_ &&
        sampler_
            ->ShouldSample(parent, otel::trace::TraceId(std::as_const(trace.id.trace)),
                           /*name=*/"", otel::trace::SpanKind::kServer,
                           otel::common::NoopKeyValueIterable(), otel::trace::NullSpanContext())
            .IsSampled();
    return trace;
  }

  void Record(RequestRecord request) override {
    if (log_requests_) LogRequest(request);
    if (request.trace.sampled) queue_->Add(std::move(request));
  }

  SpanId Record(BatchRecord batch) override {
    const SpanId id = NewSpanId(&batch.requests.front());
    queue_->Add(TracedBatch{.id = id, .record = std::move(batch)});
    return id;
  }

  bool Flush(Duration patience) override { return !queue_ || queue_->Flush(patience); }

 private:
  const bool log_requests_;
  const Propagators propagators_ = MakePropagators();
  // Both are null unless traces are exported.
  std::unique_ptr<otel::sdk::trace::Sampler> sampler_;
  std::unique_ptr<ExportQueue> queue_;
};

}  // namespace

std::unique_ptr<Tracer> Tracer::Create(bool log_requests) {
  Exporter exporter = MakeExporter();
  if (exporter == nullptr && !log_requests) return nullptr;
  return std::make_unique<OpenTelemetryTracer>(std::move(exporter), log_requests);
}

}  // namespace lengthwise
