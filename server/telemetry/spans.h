// Turns the records of requests and batches into spans.
//
//   POST /v1/embeddings ------------------------------
//     tokenize --
//     queue      --------
//     batch              --------------     under the first of its requests, with links to all
//     reply                            ---- with a link to the batch
#ifndef LENGTHWISE_SERVER_TELEMETRY_SPANS_H_
#define LENGTHWISE_SERVER_TELEMETRY_SPANS_H_

#include <chrono>
#include <memory>
#include <variant>
#include <vector>

#include "opentelemetry/sdk/instrumentationscope/instrumentation_scope.h"
#include "opentelemetry/sdk/resource/resource.h"
#include "opentelemetry/sdk/trace/exporter.h"
#include "serving/telemetry.h"

namespace lengthwise {

// With a new id in the same trace, or with no `sibling` in a new one.
SpanId NewSpanId(const SpanId* sibling = nullptr);

struct TracedBatch {
  SpanId id;
  BatchRecord record;
};

using SpanSource = std::variant<RequestRecord, TracedBatch>;

// Spans are written once all their times are known, so a request carries no live span.
class SpanWriter {
 public:
  // `exporter` must outlive it.
  explicit SpanWriter(opentelemetry::sdk::trace::SpanExporter& exporter);

  void Write(const SpanSource& source);

  // Of the spans that have not been exported.
  size_t size() const { return spans_.size(); }

  // Exports up to so many, and waits for the collector. The exporter logs a failure.
  void Export(size_t most);

 private:
  class Span;

  void WriteRequest(const RequestRecord& request);
  void WriteBatch(const SpanId& id, const BatchRecord& batch);

  opentelemetry::sdk::trace::SpanExporter& exporter_;
  const opentelemetry::sdk::resource::Resource resource_;
  const std::unique_ptr<opentelemetry::sdk::instrumentationscope::InstrumentationScope> scope_;
  std::chrono::system_clock::time_point epoch_;  // When the steady clock read zero.
  std::vector<std::unique_ptr<opentelemetry::sdk::trace::Recordable>> spans_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_TELEMETRY_SPANS_H_
