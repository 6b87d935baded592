#include "core/engine/thread_cache.h"

#include <pthread.h>

#include <algorithm>
#include <functional>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace lengthwise {

void ThreadCache::Lease::Release() {
  Slot* const slot = std::exchange(slot_, nullptr);
  if (slot == nullptr) return;
  const MutexLock lock(cache_.mutex_);
  slot->free = cache_.unplaced_.empty();
  if (slot->free) return;
  slot->task = std::move(cache_.unplaced_.front());
  cache_.unplaced_.pop_front();
}

ThreadCache::~ThreadCache() {
  const MutexLock lock(mutex_);
  closed_ = true;
  for (Slot& slot : slots_) slot.woken.NotifyOne();
}

absl::Status ThreadCache::Reserve(size_t threads) {
  const MutexLock lock(mutex_);
  while (slots_.size() < threads) ABSL_RETURN_IF_ERROR(Grow());
  return absl::OkStatus();
}

void ThreadCache::Run(Task task) {
  Slot* slot = nullptr;
  {
    const MutexLock lock(mutex_);
    const auto free = std::ranges::find(slots_, true, &Slot::free);
    if (free != slots_.end()) {
      slot = &*free;
    } else if (Grow().ok()) {
      slot = &slots_.back();
    } else {
      return unplaced_.push_back(std::move(task));
    }
    slot->free = false;
    slot->task = std::move(task);
  }
  slot->woken.NotifyOne();
}

absl::Status ThreadCache::Grow() {
  Slot& slot = slots_.emplace_back();
  try {
    slot.thread = std::jthread(&ThreadCache::Serve, this, std::ref(slot));
    return absl::OkStatus();
  } catch (const std::system_error& error) {
    slots_.pop_back();
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start a thread (", error.code().message(),
                     "); raise the limit on processes or on memory, or lower --threads"));
  }
}

void ThreadCache::Serve(Slot& slot) {
  pthread_setname_np(pthread_self(), name_);
  while (true) {
    Task task;
    {
      const MutexLock lock(mutex_);
      while (!slot.task && !closed_) slot.woken.Wait(mutex_);
      if (!slot.task) return;
      task = std::exchange(slot.task, nullptr);
    }
    Lease lease(*this, slot);
    std::move(task)(lease);
  }
}

}  // namespace lengthwise
