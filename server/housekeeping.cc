#include "server/housekeeping.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "spdlog/spdlog.h"

#include "core/base/catching.h"
#include "core/base/spare_memory.h"

namespace lengthwise {
namespace {

constexpr Duration kTick = std::chrono::milliseconds(250);

// Pages that were in use after all are faulted in again, so this is not done more often.
constexpr int kTicksPerTrim = 40;
constexpr int kTicksPerWarning = 240;

rlimit DescriptorLimit() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit;
}

// The libraries that accept connections say nothing when they cannot.
bool OutOfDescriptors() {
  const int spare = open("/", O_PATH | O_CLOEXEC);
  if (spare < 0) return errno == EMFILE || errno == ENFILE;
  close(spare);
  return false;
}

}  // namespace

void RaiseDescriptorLimit() {
  rlimit limit = DescriptorLimit();
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::jthread StartHousekeeping(Intake& intake, std::span<FileWatch> watches) {
  return std::jthread([&intake, watches](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    int64_t next_warning = 0;
    const auto stopping = [&] { return stop.stop_requested(); };
    for (int64_t tick = 1; !stopped.wait_for(lock, stop, kTick, stopping); ++tick) {
      intake.PassStalledReads();
      for (FileWatch& watch : watches) IgnoringErrors([&] { watch.Look(); });
      if (tick % kTicksPerTrim == 0) ReturnSpareMemory();
      if (tick < next_warning || !OutOfDescriptors()) continue;
      next_warning = tick + kTicksPerWarning;
      spdlog::error(
          "out of file descriptors, with a limit of {}, so new connections and loads fail; raise "
          "it with ulimit -n",
          DescriptorLimit().rlim_cur);
    }
  });
}

}  // namespace lengthwise
