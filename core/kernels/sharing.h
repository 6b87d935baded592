// Divides a job among the caller's threads.
#ifndef LENGTHWISE_CORE_KERNELS_SHARING_H_
#define LENGTHWISE_CORE_KERNELS_SHARING_H_

#include <cstdint>

#include "core/kernels/kernels.h"

namespace lengthwise::kernels {

// As many of `threads` as would each have enough to do. `work` counts a product's multiply-adds,
// or how many would take as long.
Threads WorthUsing(Threads threads, double work);

// Calls `run(context, task)` for each task below `tasks`, in any order, and returns when all have.
// If a task throws, others may be left out, and the exception is thrown on the calling thread.
void Share(Threads threads, int64_t tasks, void (*run)(const void* context, int64_t task),
           const void* context);

template <typename Run>
void Share(Threads threads, int64_t tasks, const Run& run) {
  Share(
      threads, tasks,
      [](const void* context, int64_t task) { (*static_cast<const Run*>(context))(task); }, &run);
}

}  // namespace lengthwise::kernels

#endif  // LENGTHWISE_CORE_KERNELS_SHARING_H_
