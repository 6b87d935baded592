#include "server/telemetry/export_queue.h"

#include <chrono>
#include <utility>

#include "absl/log/absl_log.h"

#include "core/base/catching.h"

namespace lengthwise {

ExportQueue::ExportQueue(Exporter exporter, ExportLimits limits)
    : limits_(limits),
      writer_(std::move(exporter), limits.spans),
      thread_(&ExportQueue::Run, this) {}

ExportQueue::~ExportQueue() {
  const MutexLock lock(mutex_);
  closed_ = true;
  changed_.NotifyAll();
}

void ExportQueue::Add(SpanSource record) {
  {
    const MutexLock lock(mutex_);
    if (waiting_.size() < limits_.queue) {
      waiting_.push_back(std::move(record));
      if (IsDue() && !exporting_) changed_.NotifyAll();
      return;
    }
  }
  ABSL_LOG_EVERY_N_SEC(ERROR, 10)
      << "dropping spans, since their queue is full: the collector is slow or down";
}

bool ExportQueue::Flush(Duration patience) {
  const TimePoint deadline = std::chrono::steady_clock::now() + patience;
  const MutexLock lock(mutex_);
  flushing_ = true;
  changed_.NotifyAll();
  while ((exporting_ || !waiting_.empty()) && std::chrono::steady_clock::now() < deadline)
    changed_.WaitUntil(mutex_, deadline);
  return !exporting_ && waiting_.empty();
}

// Most of the queue is left for what comes during an export.
bool ExportQueue::IsDue() const {
  return flushing_ ? !waiting_.empty() : 8 * waiting_.size() >= limits_.queue;
}

// False once it is closed.
bool ExportQueue::Take(std::vector<SpanSource>& records) {
  records.clear();
  const TimePoint due = std::chrono::steady_clock::now() + limits_.delay;
  const MutexLock lock(mutex_);
  exporting_ = false;
  changed_.NotifyAll();
  while (!closed_ && !IsDue() && std::chrono::steady_clock::now() < due)
    changed_.WaitUntil(mutex_, due);
  records.swap(waiting_);
  exporting_ = true;
  return !closed_;
}

void ExportQueue::Run() {
  for (std::vector<SpanSource> records; Take(records);) {
    IgnoringErrors([&] {
      for (const SpanSource& record : records) writer_.Write(record);
      writer_.Export();
    });
  }
}

}  // namespace lengthwise
