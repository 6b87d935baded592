// What goes into an engine, and what comes out.
#ifndef LENGTHWISE_CORE_ENGINE_JOB_H_
#define LENGTHWISE_CORE_ENGINE_JOB_H_

#include <cstdint>
#include <span>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

#include "core/base/time.h"
#include "core/rows/row.h"

namespace lengthwise {

// One request's rows. They are scheduled one by one, and succeed or fail together.
struct Job {
  // Called exactly once, outside any lock, on any thread, possibly before Submit returns. The
  // outputs are valid during the call only. It must not throw, and holds up a worker while it runs.
  using Answer = absl::AnyInvocable<void(const absl::StatusOr<RowOutputs>&) &&>;

  std::span<const Row> rows;  // At least one. Borrowed until `answer` is called.
  int64_t bytes = 0;          // The memory that it holds while it waits.
  TimePoint deadline = kNever;
  double urgency = 1;  // How many times over its wait counts.
  Answer answer;
};

// Names a submitted job. Never reused, so a late Cancel is harmless.
using Ticket = uint64_t;

struct BatchReport {
  int64_t rows = 0;
  int64_t jobs = 0;  // That had a row in it.
  double real_elements = 0;
  double padding_elements = 0;
  Duration compute = {};
};

// Told what an engine does. Calls come from any thread, some under the engine's lock, so they must
// be quick and must not call the engine.
class EngineObserver {
 public:
  virtual ~EngineObserver() = default;

  virtual void QueueChanged(int64_t /*jobs*/, int64_t /*rows*/) {}
  virtual void JobStarted(Duration /*waited*/) {}
  virtual void BatchFinished(const BatchReport& /*report*/) {}
  virtual void BatchFailed(int64_t /*rows*/, const absl::Status& /*why*/) {}

  // The device is lost or a batch is stuck. The engine refuses everything from now on.
  virtual void Broke(const absl::Status& /*why*/) {}
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_JOB_H_
