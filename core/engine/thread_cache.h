// Threads that engines borrow while they have work, so that their number follows the load and not
// the number of models.
#ifndef LENGTHWISE_CORE_ENGINE_THREAD_CACHE_H_
#define LENGTHWISE_CORE_ENGINE_THREAD_CACHE_H_

#include <deque>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"

#include "core/base/mutex.h"

namespace lengthwise {

// A task gets the first thread that is free, so that under light load one thread's memory and its
// OpenMP team stay warm. Thread-safe.
class ThreadCache {
  struct Slot;

 public:
  // A task's hold on its thread.
  class Lease {
   public:
    ~Lease() { Release(); }

    // The task is about to return, so the next may as well wait for this thread.
    void Release();

   private:
    friend class ThreadCache;

    Lease(ThreadCache& cache, Slot& slot) : cache_(cache), slot_(&slot) {}

    ThreadCache& cache_;
    Slot* slot_;
  };

  using Task = absl::AnyInvocable<void(Lease&) &&>;

  // `name` is a literal, for top and for profilers.
  explicit ThreadCache(const char* name) : name_(name) {}

  // Waits for the tasks.
  ~ThreadCache();

  // Makes sure that it has so many. ResourceExhausted, with the fix, if the system refuses one.
  absl::Status Reserve(size_t threads) ABSL_LOCKS_EXCLUDED(mutex_);

  // Does not wait. If no thread is free it starts one, and if it cannot, the task waits for one.
  void Run(Task task) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Slot {
    bool free = true;
    Task task;
    Condition woken;
    std::jthread thread;
  };

  absl::Status Grow() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Serve(Slot& slot) ABSL_LOCKS_EXCLUDED(mutex_);

  const char* const name_;
  Mutex mutex_;
  std::deque<Task> unplaced_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::deque<Slot> slots_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_THREAD_CACHE_H_
