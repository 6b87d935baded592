#include "core/kernels/sharing.h"

#include <algorithm>
#include <atomic>
#include <exception>

namespace lengthwise::kernels {
namespace {

struct Tasks {
  int64_t count;
  void (*run)(const void* context, int64_t task);
  const void* context;
  std::atomic<int64_t> next;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;  // Written by the first to fail.
};

// A thread starts on the task of its own number. So when a job comes again, a thread is likely to
// find its part of the weights in its own cache.
void Work(void* context, int thread) noexcept {
  Tasks& tasks = *static_cast<Tasks*>(context);
  try {
    for (int64_t task = thread; task < tasks.count;
         task = tasks.next.fetch_add(1, std::memory_order_relaxed))
      tasks.run(tasks.context, task);
  } catch (...) {
    if (!tasks.failed.exchange(true)) tasks.failure = std::current_exception();
  }
}

}  // namespace

Threads WorthUsing(Threads threads, double work) {
  // About 2 microseconds, which is what it takes to hand work to a thread that spins for it.
  constexpr double kLeastShare = 1 << 17;
  threads.count =
      static_cast<int>(std::max(1.0, std::min<double>(work / kLeastShare, threads.count)));
  return threads;
}

void Share(Threads threads, int64_t tasks, void (*run)(const void* context, int64_t task),
           const void* context) {
  const int count = static_cast<int>(std::min<int64_t>(threads.count, tasks));
  if (count <= 1) {
    for (int64_t task = 0; task < tasks; ++task) run(context, task);
    return;
  }
  Tasks shared = {.count = tasks, .run = run, .context = context, .next = count};
  threads.run(count, Work, &shared);
  if (shared.failure) std::rethrow_exception(shared.failure);
}

}  // namespace lengthwise::kernels
