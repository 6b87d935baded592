// Holds records until a thread of its own has made spans of them and exported those.
//
// It stands where the SDK's batch processor would. That takes finished spans, which the threads
// that serve requests would have to make, and under load it exports a few at a time without a
// pause.
#ifndef LENGTHWISE_SERVER_TELEMETRY_EXPORT_QUEUE_H_
#define LENGTHWISE_SERVER_TELEMETRY_EXPORT_QUEUE_H_

#include <thread>
#include <vector>

#include "core/base/mutex.h"
#include "server/telemetry/export.h"
#include "server/telemetry/spans.h"

namespace lengthwise {

// Thread-safe. Its destructor waits for an export that is under way.
class ExportQueue {
 public:
  ExportQueue(Exporter exporter, ExportLimits limits);
  ~ExportQueue();

  // Never waits. If the queue is full, it drops the record.
  void Add(SpanSource record);

  // Whether all that was added has gone to the exporter in that time.
  bool Flush(Duration patience);

 private:
  void Run();
  bool Take(std::vector<SpanSource>& records);
  bool IsDue() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const ExportLimits limits_;
  SpanWriter writer_;  // The thread's alone.

  Mutex mutex_;
  Condition changed_;
  std::vector<SpanSource> waiting_ ABSL_GUARDED_BY(mutex_);
  bool exporting_ ABSL_GUARDED_BY(mutex_) = false;
  bool flushing_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;  // Last, since it uses the rest.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_TELEMETRY_EXPORT_QUEUE_H_
