// One state behind every kind of probe.
#ifndef LENGTHWISE_SERVER_DISPATCH_HEALTH_H_
#define LENGTHWISE_SERVER_DISPATCH_HEALTH_H_

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "core/base/mutex.h"

namespace lengthwise {

// Thread-safe.
class Health {
 public:
  enum class Phase : uint8_t { kLoading, kReady, kStopping, kBroken };

  using Watcher = std::function<void(bool live, bool ready)>;

  // Calls `watcher` now and after each change, under a lock.
  void Watch(Watcher watcher) {
    const MutexLock lock(mutex_);
    Tell(watchers_.emplace_back(std::move(watcher)));
  }

  // Phases only move forward; an earlier one is ignored, and gives false.
  bool Advance(Phase phase) {
    const MutexLock lock(mutex_);
    if (phase <= phase_) return false;
    phase_ = phase;
    for (const Watcher& watcher : watchers_) Tell(watcher);
    return true;
  }

  bool live() const { return phase() != Phase::kBroken; }
  bool loading() const { return phase() == Phase::kLoading; }
  bool ready() const { return phase() == Phase::kReady; }
  bool stopping() const { return phase() > Phase::kReady; }

 private:
  Phase phase() const {
    const MutexLock lock(mutex_);
    return phase_;
  }

  void Tell(const Watcher& watcher) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    watcher(phase_ != Phase::kBroken, phase_ == Phase::kReady);
  }

  mutable Mutex mutex_;
  Phase phase_ ABSL_GUARDED_BY(mutex_) = Phase::kLoading;
  std::vector<Watcher> watchers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_HEALTH_H_
