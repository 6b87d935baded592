// Threads for short tasks that must not hold up whoever has them.
#ifndef LENGTHWISE_SERVER_DISPATCH_THREAD_POOL_H_
#define LENGTHWISE_SERVER_DISPATCH_THREAD_POOL_H_

#include <deque>
#include <list>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"

#include "core/base/mutex.h"
#include "server/dispatch/memory_pool.h"

namespace lengthwise {

// Peers take turns, and each one's tasks start in order. Thread-safe.
class ThreadPool {
 public:
  using Task = absl::AnyInvocable<void() &&>;

  explicit ThreadPool(int threads);

  // Runs the tasks that are left.
  ~ThreadPool();

  // Does not wait. `task` must not throw.
  void Post(PeerId peer, Task task) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  void Run() ABSL_LOCKS_EXCLUDED(mutex_);

  Mutex mutex_;
  Condition changed_;
  absl::flat_hash_map<PeerId, std::list<Task>> tasks_ ABSL_GUARDED_BY(mutex_);
  std::deque<PeerId> rota_ ABSL_GUARDED_BY(mutex_);  // Each peer that has some.
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_THREAD_POOL_H_
