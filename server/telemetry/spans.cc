#include "server/telemetry/spans.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <span>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "opentelemetry/exporters/otlp/otlp_populate_attribute_utils.h"
#include "opentelemetry/sdk/resource/resource.h"
#include "opentelemetry/sdk/trace/random_id_generator.h"
#include "opentelemetry/trace/trace_flags.h"

#include "core/base/parse.h"
#include "core/json/json.h"
#include "server/telemetry/request_log.h"

namespace lengthwise {
namespace {

namespace otel = opentelemetry;
namespace wire = opentelemetry::proto::trace::v1;
using Attributes = opentelemetry::exporter::otlp::OtlpPopulateAttributeUtils;

std::string_view AsText(std::span<const uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// For a span or a link.
void SetIdentity(auto& message, const SpanId& id) {
  message.set_trace_id(AsText(id.trace));
  message.set_span_id(AsText(id.span));
  message.set_flags(otel::trace::TraceFlags::kIsSampled);
}

std::string_view Trimmed(const char* name) {
  const char* const value = std::getenv(name);
  return absl::StripAsciiWhitespace(value != nullptr ? value : "");
}

// The library would neither trim OTEL_RESOURCE_ATTRIBUTES nor decode it.
otel::sdk::resource::Resource DescribeService() {
  otel::sdk::resource::ResourceAttributes attributes = {{"service.name", "lengthwise"},
                                                        {"service.version", LENGTHWISE_VERSION}};
  for (const std::string_view entry : absl::StrSplit(Trimmed("OTEL_RESOURCE_ATTRIBUTES"), ',')) {
    const size_t equals = entry.find('=');
    if (equals == std::string_view::npos) continue;
    const auto part = [](std::string_view text) {
      return AsUtf8(PercentDecode(absl::StripAsciiWhitespace(text)));
    };
    attributes.SetAttribute(part(entry.substr(0, equals)), part(entry.substr(equals + 1)));
  }
  if (const std::string name(Trimmed("OTEL_SERVICE_NAME")); !name.empty())
    attributes.SetAttribute("service.name", name);
  return otel::sdk::resource::Resource::GetDefault().Merge(
      otel::sdk::resource::Resource(attributes));
}

// The conventions leave a server's span unmarked when its caller is at fault.
bool IsServersFault(const RequestRecord& request) {
  using enum absl::StatusCode;
  constexpr int kFirstServerError = 500;
  if (request.http_status != 0) return request.http_status >= kFirstServerError;
  constexpr std::array kCodes = {kUnknown,  kDeadlineExceeded, kUnimplemented,
                                 kInternal, kUnavailable,      kDataLoss};
  return std::ranges::count(kCodes, request.code) > 0;
}

wire::ScopeSpans& AddScope(ExportRequest& request) {
  wire::ResourceSpans& service = *request.add_resource_spans();
  Attributes::PopulateAttribute(service.mutable_resource(), DescribeService());
  wire::ScopeSpans& spans = *service.add_scope_spans();
  spans.mutable_scope()->set_name("lengthwise");
  spans.mutable_scope()->set_version(LENGTHWISE_VERSION);
  return spans;
}

}  // namespace

SpanId NewSpanId(const SpanId* sibling) {
  static otel::sdk::trace::RandomIdGenerator ids;
  SpanId id = sibling != nullptr ? *sibling : SpanId();
  if (sibling == nullptr) ids.GenerateTraceId().CopyBytesTo(id.trace);
  ids.GenerateSpanId().CopyBytesTo(id.span);
  return id;
}

// Good until the writer's next span is begun.
class SpanWriter::Span {
 public:
  Span(SpanWriter& writer, std::string_view name, const SpanId& id, const SpanId* parent,
       RequestRecord::Interval time) {
    if (std::cmp_greater_equal(writer.scope_.spans_size(), writer.most_in_export_)) writer.Export();
    const auto since_epoch = [&](TimePoint point) {
      return (writer.epoch_.time_since_epoch() + point.time_since_epoch()) /
             std::chrono::nanoseconds(1);
    };
    span_ = writer.scope_.add_spans();
    SetIdentity(*span_, id);
    if (parent != nullptr) span_->set_parent_span_id(AsText(parent->span));
    span_->set_name(name);
    span_->set_kind(wire::Span::SPAN_KIND_INTERNAL);
    span_->set_start_time_unix_nano(since_epoch(time.start));
    span_->set_end_time_unix_nano(since_epoch(time.end));
  }

  void Set(const char* key, std::string_view text) {
    Add(key, otel::nostd::string_view(text.data(), text.size()));
  }
  void Set(const char* key, int64_t number) { Add(key, number); }
  void SetState(const std::string& state) { span_->set_trace_state(state); }
  void Link(const SpanId& other) { SetIdentity(*span_->add_links(), other); }
  void MarkAsServer() { span_->set_kind(wire::Span::SPAN_KIND_SERVER); }

  void SetOutcome(std::string_view model, std::string_view version, absl::StatusCode code,
                  bool is_error) {
    if (!model.empty()) {
      Set("lengthwise.model", model);
      Set("lengthwise.version", version);
    }
    if (code == absl::StatusCode::kOk) return;
    const std::string name = absl::StatusCodeToString(code);
    Set("lengthwise.status", name);
    if (!is_error) return;
    Set("error.type", name);
    span_->mutable_status()->set_code(wire::Status::STATUS_CODE_ERROR);
    span_->mutable_status()->set_message(name);
  }

 private:
  void Add(const char* key, const otel::common::AttributeValue& value) {
    Attributes::PopulateAttribute(span_->add_attributes(), key, value, /*allow_bytes=*/false);
  }

  wire::Span* span_;
};

SpanWriter::SpanWriter(Exporter exporter, size_t most_in_export)
    : exporter_(std::move(exporter)), most_in_export_(most_in_export), scope_(AddScope(request_)) {}

void SpanWriter::Write(const SpanSource& source) {
  if (scope_.spans().empty())
    epoch_ = std::chrono::system_clock::now() - std::chrono::steady_clock::now().time_since_epoch();
  if (const auto* batch = std::get_if<TracedBatch>(&source))
    return WriteBatch(batch->id, batch->record);
  WriteRequest(std::get<RequestRecord>(source));
}

void SpanWriter::Export() {
  if (scope_.spans().empty()) return;
  const absl::Cleanup clear = [this] { scope_.clear_spans(); };
  exporter_(request_);
}

void SpanWriter::WriteRequest(const RequestRecord& request) {
  const TraceContext& trace = request.trace;
  Span server(*this, CallName(request), trace.id, trace.parent ? &*trace.parent : nullptr,
              request.whole);
  server.SetState(trace.state);
  server.MarkAsServer();
  server.SetOutcome(request.model, request.version, request.code, IsServersFault(request));
  if (request.submitted) server.Set("lengthwise.rows", request.rows);
  if (request.method.empty()) {
    server.Set("rpc.system", "grpc");
    const size_t slash = request.route.find('/');
    server.Set("rpc.service", request.route.substr(0, slash));
    server.Set("rpc.method", request.route.substr(slash + 1));
    server.Set("rpc.grpc.status_code", static_cast<int64_t>(request.code));
  } else {
    server.Set("http.request.method", request.method);
    server.Set("http.route", absl::StrCat("/", request.route));
    server.Set("url.scheme", request.secure ? "https" : "http");
    // The caller's own path might hold anything.
    server.Set("url.path",
               absl::StrReplaceAll(absl::StrCat("/", request.route), {{"*", request.model}}));
    if (request.http_status != 0) server.Set("http.response.status_code", request.http_status);
  }
  const auto step = [&](std::string_view name, RequestRecord::Interval time) {
    Span span(*this, name, NewSpanId(&trace.id), &trace.id, time);
    span.SetState(trace.state);
    return span;
  };
  if (request.tokenizing) step("tokenize", *request.tokenizing);
  if (!request.submitted) return;
  const TimePoint started = *request.submitted + request.timings.queued;
  step("queue", {*request.submitted, started});
  if (const std::optional<SpanId>& batch = request.timings.last_batch.span)
    step("reply", {started + request.timings.running, request.whole.end}).Link(*batch);
}

void SpanWriter::WriteBatch(const SpanId& id, const BatchRecord& batch) {
  Span span(*this, "batch", id, &batch.requests.front(),
            {batch.ended - batch.report.compute, batch.ended});
  span.SetOutcome(batch.model, batch.version, batch.code, /*is_error=*/true);
  span.Set("lengthwise.rows", batch.report.rows);
  span.Set("lengthwise.requests", batch.report.requests);
  span.Set("lengthwise.elements.real", static_cast<int64_t>(batch.report.real_elements));
  span.Set("lengthwise.elements.padding", static_cast<int64_t>(batch.report.padding_elements));
  for (const SpanId& request : batch.requests) span.Link(request);
}

}  // namespace lengthwise
