#include "server/telemetry/spans.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "opentelemetry/sdk/trace/random_id_generator.h"
#include "opentelemetry/sdk/trace/recordable.h"
#include "opentelemetry/trace/span_context.h"

#include "server/telemetry/request_log.h"

namespace lengthwise {
namespace {

namespace otel = opentelemetry;

otel::nostd::string_view ToOtel(std::string_view text) { return {text.data(), text.size()}; }

otel::trace::SpanContext SampledContext(const SpanId& id, const std::string& state = {}) {
  using otel::trace::TraceState;
  return {otel::trace::TraceId(id.trace), otel::trace::SpanId(id.span),
          otel::trace::TraceFlags(otel::trace::TraceFlags::kIsSampled), /*is_remote=*/false,
          state.empty() ? TraceState::GetDefault() : TraceState::FromHeader(state)};
}

// What OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES say comes first.
otel::sdk::resource::Resource DescribeService() {
  otel::sdk::resource::ResourceAttributes attributes = {{"service.version", LENGTHWISE_VERSION}};
  const auto given = otel::sdk::resource::Resource::Create({}).GetAttributes();
  if (otel::nostd::get<std::string>(given.at("service.name")).starts_with("unknown_service"))
    attributes.SetAttribute("service.name", "lengthwise");
  if (given.contains("service.version")) attributes.erase("service.version");
  return otel::sdk::resource::Resource::Create(attributes);
}

}  // namespace

SpanId NewSpanId(const SpanId* sibling) {
  static otel::sdk::trace::RandomIdGenerator ids;
  SpanId id = sibling != nullptr ? *sibling : SpanId();
  if (sibling == nullptr) ids.GenerateTraceId().CopyBytesTo(id.trace);
  ids.GenerateSpanId().CopyBytesTo(id.span);
  return id;
}

class SpanWriter::Span {
 public:
  Span(SpanWriter& writer, std::string_view name, const otel::trace::SpanContext& context,
       const SpanId& parent, RequestRecord::Interval time)
      : span_(writer.spans_.emplace_back(writer.exporter_.MakeRecordable()).get()) {
    span_->SetResource(writer.resource_);
    span_->SetInstrumentationScope(*writer.scope_);
    span_->SetIdentity(context, otel::trace::SpanId(parent.span));
    span_->SetTraceFlags(context.trace_flags());
    span_->SetName(ToOtel(name));
    span_->SetSpanKind(otel::trace::SpanKind::kInternal);
    span_->SetStartTime(writer.epoch_ + time.start.time_since_epoch());
    span_->SetDuration(time.end - time.start);
  }

  void Set(const char* key, std::string_view value) { span_->SetAttribute(key, ToOtel(value)); }
  void Set(const char* key, int64_t value) { span_->SetAttribute(key, value); }
  void Link(const SpanId& other) { span_->AddLink(SampledContext(other)); }
  void MarkAsServer() { span_->SetSpanKind(otel::trace::SpanKind::kServer); }

  void SetOutcome(std::string_view model, std::string_view version, absl::StatusCode code) {
    if (!model.empty()) {
      Set("lengthwise.model", model);
      Set("lengthwise.version", version);
    }
    if (code == absl::StatusCode::kOk) return;
    const std::string name = absl::StatusCodeToString(code);
    Set("error.type", name);
    span_->SetStatus(otel::trace::StatusCode::kError, name);
  }

 private:
  otel::sdk::trace::Recordable* span_;
};

SpanWriter::SpanWriter(otel::sdk::trace::SpanExporter& exporter)
    : exporter_(exporter),
      resource_(DescribeService()),
      scope_(otel::sdk::instrumentationscope::InstrumentationScope::Create("lengthwise",
                                                                           LENGTHWISE_VERSION)) {}

void SpanWriter::Write(const SpanSource& source) {
  if (spans_.empty())
    epoch_ = std::chrono::system_clock::now() - std::chrono::steady_clock::now().time_since_epoch();
  if (const auto* batch = std::get_if<TracedBatch>(&source))
    return WriteBatch(batch->id, batch->record);
  WriteRequest(std::get<RequestRecord>(source));
}

void SpanWriter::Export(size_t most) {
  const size_t count = std::min(most, spans_.size());
  if (count == 0) return;
  exporter_.Export({spans_.data(), count});
  spans_.erase(spans_.begin(), spans_.begin() + static_cast<ptrdiff_t>(count));
}

void SpanWriter::WriteRequest(const RequestRecord& request) {
  const TraceContext& trace = request.trace;
  Span server(*this, CallName(request), SampledContext(trace.id, trace.state),
              trace.parent.value_or(SpanId()), request.whole);
  server.MarkAsServer();
  server.SetOutcome(request.model, request.version, request.code);
  if (request.method.empty()) {
    server.Set("rpc.system", "grpc");
  } else {
    server.Set("http.request.method", request.method);
    server.Set("http.route", absl::StrCat("/", request.route));
  }
  const auto step = [&](std::string_view name, RequestRecord::Interval time) {
    return Span(*this, name, SampledContext(NewSpanId(&trace.id), trace.state), trace.id, time);
  };
  if (request.tokenizing) step("tokenize", *request.tokenizing);
  if (!request.submitted) return;
  server.Set("lengthwise.rows", request.rows);
  const TimePoint started = *request.submitted + request.timings.queued;
  step("queue", {*request.submitted, started});
  if (const std::optional<SpanId>& batch = request.timings.last_batch.span)
    step("reply", {started + request.timings.running, request.whole.end}).Link(*batch);
}

void SpanWriter::WriteBatch(const SpanId& id, const BatchRecord& batch) {
  Span span(*this, "batch", SampledContext(id), batch.requests.front(),
            {batch.ended - batch.report.compute, batch.ended});
  span.SetOutcome(batch.model, batch.version, batch.code);
  span.Set("lengthwise.rows", batch.report.rows);
  span.Set("lengthwise.requests", batch.report.requests);
  span.Set("lengthwise.elements.real", static_cast<int64_t>(batch.report.real_elements));
  span.Set("lengthwise.elements.padding", static_cast<int64_t>(batch.report.padding_elements));
  for (const SpanId& request : batch.requests) span.Link(request);
}

}  // namespace lengthwise
