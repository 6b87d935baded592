// A thread for work that is too slow for gRPC's.
#ifndef LENGTHWISE_SERVER_DISPATCH_TASK_THREAD_H_
#define LENGTHWISE_SERVER_DISPATCH_TASK_THREAD_H_

#include <deque>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"

#include "core/base/mutex.h"

namespace lengthwise {

// Runs tasks one at a time, in order. Thread-safe.
class TaskThread {
 public:
  using Work = absl::AnyInvocable<absl::Status() &&>;
  using Done = absl::AnyInvocable<void(const absl::Status&) &&>;

  TaskThread() : thread_(&TaskThread::Run, this) {}

  // Closes, and waits for the work that is running.
  ~TaskThread() { Close(); }

  // Does not wait. Calls `done` exactly once, on any thread: with what `work` returns or throws, or
  // with Unavailable if too many tasks wait or the thread is closed first.
  void Post(Work work, Done done) ABSL_LOCKS_EXCLUDED(mutex_);

  // Answers every task now, even the one that is running.
  void Close() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Task {
    Work work;
    Done done;
  };

  void Run() ABSL_LOCKS_EXCLUDED(mutex_);

  Mutex mutex_;
  Condition changed_;
  std::deque<Task> tasks_ ABSL_GUARDED_BY(mutex_);  // The first may be running.
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_TASK_THREAD_H_
