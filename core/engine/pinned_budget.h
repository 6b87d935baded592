// Bounds the host memory that is locked for copies to and from GPUs.
#ifndef LENGTHWISE_CORE_ENGINE_PINNED_BUDGET_H_
#define LENGTHWISE_CORE_ENGINE_PINNED_BUDGET_H_

#include <atomic>
#include <cstdint>

#include "core/base/resources.h"

namespace lengthwise {

// It only counts. Thread-safe.
class PinnedBudget {
 public:
  // The system can neither swap nor reclaim pinned memory, so by default it gets a small part.
  static constexpr int64_t kMemoryOverLimit = 8;

  explicit PinnedBudget(int64_t limit = UsableMemory() / kMemoryOverLimit) : limit_(limit) {}

  // False, and nothing is counted, if there is no room.
  bool TryTake(int64_t bytes) {
    for (int64_t used = used_; used + bytes <= limit_;) {
      if (used_.compare_exchange_weak(used, used + bytes)) return true;
    }
    return false;
  }

  void GiveBack(int64_t bytes) { used_ -= bytes; }

  int64_t used() const { return used_; }

 private:
  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_PINNED_BUDGET_H_
