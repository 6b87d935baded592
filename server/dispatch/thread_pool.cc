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

void ThreadPool::Post(PeerId peer, Task task) {
  {
    const MutexLock lock(mutex_);
    std::list<Task>& own = tasks_[peer];
    if (own.empty()) rota_.push_back(peer);
    own.push_back(std::move(task));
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
      const auto own = tasks_.find(rota_.front());
      rota_.pop_front();
      task = std::move(own->second.front());
      own->second.pop_front();
      own->second.empty() ? tasks_.erase(own) : rota_.push_back(own->first);
    }
    std::move(task)();
  }
}

}  // namespace lengthwise
