#include "server/dispatch/task_thread.h"

#include <utility>

#include "core/base/catching.h"

namespace lengthwise {
namespace {

constexpr size_t kMostTasks = 256;

absl::Status Stopping() { return absl::UnavailableError("the server is stopping"); }

}  // namespace

void TaskThread::Post(Work work, Done done) {
  absl::Status refused;
  {
    const MutexLock lock(mutex_);
    if (!closed_ && tasks_.size() < kMostTasks) {
      tasks_.push_back({.work = std::move(work), .done = std::move(done)});
      return changed_.NotifyAll();
    }
    refused = closed_ ? Stopping()
                      : absl::UnavailableError("too many loads and unloads wait; retry later");
  }
  std::move(done)(refused);
}

void TaskThread::Close() {
  std::deque<Task> dropped;
  {
    const MutexLock lock(mutex_);
    closed_ = true;
    dropped.swap(tasks_);
    changed_.NotifyAll();
  }
  for (Task& task : dropped) std::move(task.done)(Stopping());
}

void TaskThread::Run() {
  while (true) {
    Work work;
    {
      const MutexLock lock(mutex_);
      while (tasks_.empty() && !closed_) changed_.Wait(mutex_);
      if (closed_) return;
      work = std::move(tasks_.front().work);
    }
    const absl::Status outcome = Catching([&] { return std::move(work)(); });
    Done done;
    {
      const MutexLock lock(mutex_);
      if (closed_) return;
      done = std::move(tasks_.front().done);
      tasks_.pop_front();
    }
    std::move(done)(outcome);
  }
}

}  // namespace lengthwise
