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
#include <cstddef>
#include <variant>

#include "server/dispatch/telemetry.h"
#include "server/telemetry/export.h"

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
  SpanWriter(Exporter exporter, size_t most_in_export);

  // Exports whenever an export is full.
  void Write(const SpanSource& source);

  // Exports the spans that are left.
  void Export();

 private:
  class Span;

  void WriteRequest(const RequestRecord& request);
  void WriteBatch(const SpanId& id, const BatchRecord& batch);

  Exporter exporter_;
  const size_t most_in_export_;
  // One for all exports, since cleared spans keep their memory for the next ones.
  ExportRequest request_;
  opentelemetry::proto::trace::v1::ScopeSpans& scope_;  // In `request_`.
  std::chrono::system_clock::time_point epoch_;         // When the steady clock read zero.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_TELEMETRY_SPANS_H_
