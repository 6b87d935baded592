// One model's batches on one device: which run, until when, and who may pick the next.
#ifndef LENGTHWISE_CORE_SCHEDULING_DEVICE_SCHEDULE_H_
#define LENGTHWISE_CORE_SCHEDULING_DEVICE_SCHEDULE_H_

#include <chrono>
#include <optional>
#include <vector>

#include "core/base/time.h"

namespace lengthwise {

struct DeviceSpec {
  int workers = 1;

  // If set, the workers divide this many cores, and their batches run side by side. Otherwise they
  // run one after another, and one is staged while another runs, which keeps a GPU busy.
  std::optional<int> cores;

  // How long before the device should be free its next batch is picked, on top of the time to stage
  // it. Earlier misses rows that are about to arrive; later leaves the device idle.
  Duration lead = std::chrono::microseconds(200);
};

// What the next batch may have of a device. One with no cores to divide counts as a single core.
struct Cores {
  int all = 1;
  int free = 1;
  int least = 1;  // With fewer workers than cores, each must take enough to leave none unused.
};

// A worker claims the device, picks a batch, starts it, stages it and finishes it. The claim lets
// only one worker at a time hand over a batch. Workers are numbered from 0.
class DeviceSchedule {
 public:
  explicit DeviceSchedule(const DeviceSpec& spec) : spec_(spec), workers_(spec.workers) {}

  // A worker is idle while it looks for a batch. Side by side, only the first idle one may take it,
  // so that under light load one worker's threads and memory stay warm.
  void SetIdle(int worker) { workers_[worker].idle = true; }
  bool Defers(int worker) const;

  // When the worker may claim the device, unless something changes first.
  TimePoint NextChance(int worker, bool contended) const;

  // Parts of a failed batch go before new batches. After this, NextChance is for the retry.
  void AwaitRetry(int worker) { workers_[worker].retrying = true; }
  bool AwaitsRetry(int worker) const { return workers_[worker].retrying; }

  void Claim(int worker, TimePoint now);
  void Unclaim() { claimed_ = false; }

  // `seconds` is the batch's predicted time with the whole device. Side by side this ends the
  // claim. Otherwise Staged does, once the device has the batch.
  void Start(int worker, int cores, double seconds, TimePoint now);
  void Staged(int worker, TimePoint now);

  struct Usage {
    Duration compute = {};  // For how long the batch ran,
    double share = 1;       // on how much of the device.
  };
  Usage Finish(int worker, TimePoint now);

  bool side_by_side() const { return spec_.cores.has_value(); }
  Cores cores() const;
  int running() const;

  // What is left of the running batches, in predicted seconds of the whole device.
  double SecondsLeft(TimePoint now) const;

  // When a batch picked now would begin.
  TimePoint FreeAt(TimePoint now) const;

  // Since when a batch has run, or a claim has waited, with nothing ending. Unset while idle.
  std::optional<TimePoint> WaitingSince() const;

 private:
  struct Worker {
    bool idle = false;
    bool retrying = false;
    int cores = 0;  // 0 unless it has a batch.
    double seconds = 0;
    TimePoint started;
  };

  TimePoint ExpectedEnd() const;

  DeviceSpec spec_;
  std::vector<Worker> workers_;
  bool claimed_ = false;
  TimePoint progressed_;   // When it last finished a batch, or left off idling.
  Duration staging_ = {};  // How long staging has lately taken.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_SCHEDULING_DEVICE_SCHEDULE_H_
