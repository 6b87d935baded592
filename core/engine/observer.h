// What an engine tells of its work.
#ifndef LENGTHWISE_CORE_ENGINE_OBSERVER_H_
#define LENGTHWISE_CORE_ENGINE_OBSERVER_H_

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/status.h"

#include "core/base/time.h"
#include "core/scheduling/policy.h"

namespace lengthwise {

// What a request knows of a batch that it ran in.
struct BatchSummary {
  int64_t rows = 0;
  std::optional<SpanId> span;
};

// Of one request.
struct Timings {
  Duration queued = {};   // From its admission to its first batch.
  Duration running = {};  // From then to the end of its last.
  BatchSummary last_batch;
};

// Calls come from any thread, some under the engine's lock, so they must be quick and must not call
// the engine.
class EngineObserver {
 public:
  virtual ~EngineObserver() = default;

  virtual void QueueChanged(int64_t /*requests*/, int64_t /*rows*/) {}
  virtual void RequestStarted(Duration /*waited*/) {}
  virtual void BatchFinished(const BatchReport& /*report*/) {}
  virtual void BatchFailed(int64_t /*rows*/, const absl::Status& /*why*/) {}

  // For a batch that has just ended, well or not, and had traced `requests`. Returns its own span.
  virtual std::optional<SpanId> TraceBatch(const BatchReport& /*report*/, absl::StatusCode /*code*/,
                                           std::span<const SpanId> /*requests*/) {
    return std::nullopt;
  }

  // The device is lost or a batch is stuck. The engine refuses everything from now on.
  virtual void Broke(const absl::Status& /*why*/) {}
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_OBSERVER_H_
