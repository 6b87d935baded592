// Calls at set times.
#ifndef LENGTHWISE_SERVER_DISPATCH_ALARMS_H_
#define LENGTHWISE_SERVER_DISPATCH_ALARMS_H_

#include <cstdint>
#include <map>
#include <thread>
#include <utility>

#include "absl/functional/any_invocable.h"

#include "core/base/mutex.h"
#include "core/base/time.h"

namespace lengthwise {

// One thread makes them all, so each must be quick. Thread-safe.
class Alarms {
 public:
  using Id = std::pair<TimePoint, uint64_t>;

  ~Alarms() {
    const MutexLock lock(mutex_);
    closed_ = true;
    changed_.NotifyOne();
  }

  Id Set(TimePoint time, absl::AnyInvocable<void() &&> call) {
    const MutexLock lock(mutex_);
    changed_.NotifyOne();
    return calls_.emplace(Id(time, ++count_), std::move(call)).first->first;
  }

  // It may be under way all the same.
  void Cancel(const Id& id) {
    const MutexLock lock(mutex_);
    calls_.erase(id);
  }

 private:
  void Run() {
    while (true) {
      absl::AnyInvocable<void() &&> call;
      {
        const MutexLock lock(mutex_);
        while (!closed_ && Next() > std::chrono::steady_clock::now())
          changed_.WaitUntil(mutex_, Next());
        if (closed_) return;
        call = std::move(calls_.extract(calls_.begin()).mapped());
      }
      std::move(call)();
    }
  }

  TimePoint Next() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return calls_.empty() ? kNever : calls_.begin()->first.first;
  }

  Mutex mutex_;
  Condition changed_;
  std::map<Id, absl::AnyInvocable<void() &&>> calls_ ABSL_GUARDED_BY(mutex_);
  uint64_t count_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_{&Alarms::Run, this};
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_ALARMS_H_
