#include "core/scheduling/device_schedule.h"

#include <algorithm>
#include <utility>

namespace lengthwise {
namespace {

// One batch running, and one ready behind it.
constexpr int kPipelineDepth = 2;

}  // namespace

bool DeviceSchedule::Defers(int worker) const {
  return side_by_side() &&
         std::ranges::find(workers_, true, &Worker::idle) - workers_.begin() != worker;
}

TimePoint DeviceSchedule::NextChance(int worker, bool contended) const {
  if (AwaitsRetry(worker)) return !claimed_ && cores().free > 0 ? TimePoint() : kNever;
  if (claimed_ || Defers(worker) || std::ranges::any_of(workers_, &Worker::retrying)) return kNever;
  if (running() == 0) return {};
  // Models take turns with the whole CPU, so a second batch would only lengthen this one's turn.
  if (side_by_side()) return cores().free > 0 && !contended ? TimePoint() : kNever;
  return running() < kPipelineDepth ? ExpectedEnd() - staging_ - spec_.lead : kNever;
}

void DeviceSchedule::Claim(int worker, TimePoint now) {
  claimed_ = true;
  workers_[worker].retrying = false;
  if (running() == 0) progressed_ = now;
}

void DeviceSchedule::Start(int worker, int cores, double seconds, TimePoint now) {
  if (running() == 0) progressed_ = now;
  workers_[worker] = {.cores = cores, .seconds = seconds, .started = now};
  if (side_by_side()) claimed_ = false;
}

void DeviceSchedule::Staged(int worker, TimePoint now) {
  if (side_by_side()) return;
  claimed_ = false;
  staging_ += (now - workers_[worker].started - staging_) / 8;
}

DeviceSchedule::Usage DeviceSchedule::Finish(int worker, TimePoint now) {
  const Worker done = std::exchange(workers_[worker], {});
  // A batch staged behind another began only when that one ended.
  const TimePoint began = side_by_side() ? done.started : std::max(done.started, progressed_);
  progressed_ = now;
  return {.compute = now - began,
          .share = static_cast<double>(done.cores) / spec_.cores.value_or(1)};
}

Cores DeviceSchedule::cores() const {
  if (!spec_.cores) return {};
  int free = *spec_.cores;
  for (const Worker& worker : workers_) free -= worker.cores;
  const int unused = std::max(spec_.workers - running(), 1);
  return {.all = *spec_.cores, .free = free, .least = (free + unused - 1) / unused};
}

int DeviceSchedule::running() const {
  return spec_.workers - static_cast<int>(std::ranges::count(workers_, 0, &Worker::cores));
}

double DeviceSchedule::SecondsLeft(TimePoint now) const {
  if (!spec_.cores) return ToSeconds(FreeAt(now) - now);
  double left = 0;
  for (const Worker& worker : workers_) {
    const double done = ToSeconds(now - worker.started) * worker.cores / *spec_.cores;
    left += std::max(worker.seconds - done, 0.0);
  }
  return left;
}

TimePoint DeviceSchedule::FreeAt(TimePoint now) const {
  return side_by_side() ? now : std::max(now, ExpectedEnd());
}

std::optional<TimePoint> DeviceSchedule::WaitingSince() const {
  if (!claimed_ && running() == 0) return std::nullopt;
  TimePoint since = progressed_;
  for (const Worker& worker : workers_) {
    // Side by side, the others' progress says nothing of one batch.
    if (side_by_side() && worker.cores > 0) since = std::min(since, worker.started);
  }
  return since;
}

// Counted from the last real end, so that errors of prediction do not add up.
TimePoint DeviceSchedule::ExpectedEnd() const {
  double seconds = 0;
  for (const Worker& worker : workers_) seconds += worker.seconds;
  return progressed_ + FromSeconds(seconds);
}

}  // namespace lengthwise
