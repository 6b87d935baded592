// Turns the records of requests and batches into spans.
//
//   POST /v1/embeddings ------------------------------
//     tokenize --
//     queue      --------
//     batch              --------------     under the first of its requests, with links to all
//     reply                            ---- with a link to the batch
#ifndef LENGTHWISE_SERVER_TELEMETRY_SPANS_H_
#define LENGTHWISE_SERVER_TELEMETRY_SPANS_H_

#include <memory>
#include <string_view>

#include "opentelemetry/sdk/instrumentationscope/instrumentation_scope.h"
#include "opentelemetry/sdk/resource/resource.h"
#include "opentelemetry/sdk/trace/processor.h"
#include "serving/telemetry.h"

namespace lengthwise {

// With a new id in the same trace, or with no `sibling` in a new one.
SpanId NewSpanId(const SpanId* sibling = nullptr);

// Spans are written when all their times are known, straight to the processor. A Tracer's live
// spans would cost each request several times as much. Thread-safe.
class SpanWriter {
 public:
  explicit SpanWriter(std::unique_ptr<opentelemetry::sdk::trace::SpanProcessor> processor);

  void Write(const RequestRecord& request);
  SpanId Write(const BatchRecord& batch);

  bool Flush(Duration patience);

 private:
  class Span;

  // First, since the spans that wait in the processor refer to them.
  const opentelemetry::sdk::resource::Resource resource_;
  const std::unique_ptr<opentelemetry::sdk::instrumentationscope::InstrumentationScope> scope_;
  const std::unique_ptr<opentelemetry::sdk::trace::SpanProcessor> processor_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_TELEMETRY_SPANS_H_
