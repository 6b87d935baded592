#include "server/dispatch/thread_pool.h"

#include <utility>

namespace lengthwise {

ThreadPool::ThreadPool(int threads) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back(&ThreadPool::Run, this);
}

ThreadPool::~ThreadPool() {
  const MutexLock lock(mutex_);
  closed_ = true;
  changed_.NotifyAll();
}

void ThreadPool::Post(Task task) {
  {
    const MutexLock lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  changed_.NotifyOne();
}

void ThreadPool::Run() {
  while (true) {
    Task task;
    {
      const MutexLock lock(mutex_);
      while (tasks_.empty() && !closed_) changed_.Wait(mutex_);
      if (tasks_.empty()) return;
      task = std::move(tasks_.front());
      tasks_.pop_front();
    }
    std::move(task)();
  }
}

}  // namespace lengthwise
