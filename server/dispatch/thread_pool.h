// Threads for short tasks that must not hold up whoever has them.
#ifndef LENGTHWISE_SERVER_DISPATCH_THREAD_POOL_H_
#define LENGTHWISE_SERVER_DISPATCH_THREAD_POOL_H_

#include <deque>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"

#include "core/base/mutex.h"

namespace lengthwise {

// Starts tasks in order. Thread-safe.
class ThreadPool {
 public:
  using Task = absl::AnyInvocable<void() &&>;

  explicit ThreadPool(int threads);

  // Runs the tasks that are left.
  ~ThreadPool();

  // Does not wait. `task` must not throw.
  void Post(Task task) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  void Run() ABSL_LOCKS_EXCLUDED(mutex_);

  Mutex mutex_;
  Condition changed_;
  std::deque<Task> tasks_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_THREAD_POOL_H_
