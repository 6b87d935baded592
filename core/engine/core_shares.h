// How batches that run side by side divide a CPU.
#ifndef LENGTHWISE_CORE_ENGINE_CORE_SHARES_H_
#define LENGTHWISE_CORE_ENGINE_CORE_SHARES_H_

#include <vector>

#include "core/base/time.h"

namespace lengthwise {

// A batch gets the same share of the free cores as it has of the waiting work, and keeps them until
// it ends. So a lone request gets them all, and with a long queue each runner gets its own.
//
// Runners are numbered from 0. It has no lock or clock.
class CoreShares {
 public:
  CoreShares(int cores, int runners) : cores_(cores), free_(cores), runners_(runners) {}

  int cores() const { return cores_; }
  int free() const { return free_; }

  // A runner is idle while it looks for a batch. Only the first idle one may take it, so that under
  // light load one runner's threads and memory stay warm.
  void SetIdle(int runner, bool idle) { runners_[runner].idle = idle; }
  bool IsFirstIdle(int runner) const;

  // What a batch with `share` of the waiting work, from 0 to 1, would get. Requires a free core.
  int CoresFor(double share) const;

  void Hold(int runner, int cores, TimePoint now);
  int HeldBy(int runner) const { return runners_[runner].cores; }
  void Release(int runner);

  // When the oldest batch that still holds cores took them, or kNever.
  TimePoint HeldSince() const;

 private:
  struct Runner {
    bool idle = false;
    int cores = 0;
    TimePoint since = kNever;
  };

  int cores_;
  int free_;
  std::vector<Runner> runners_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_CORE_SHARES_H_
