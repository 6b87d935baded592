#include "server/dispatch/process_metrics.h"

#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

#include "prometheus/counter.h"
#include "prometheus/gauge.h"

namespace lengthwise {
namespace {

const std::chrono::duration<double> kStartTime =
    std::chrono::system_clock::now().time_since_epoch();

}  // namespace

void NoteProcess(prometheus::Registry& registry) {
  const auto set = [&](const std::string& name, const std::string& help, auto value) {
    auto& family = prometheus::BuildGauge().Name("process_" + name).Help(help).Register(registry);
    family.Add({}).Set(static_cast<double>(value));
  };
  const auto count = [&](const std::string& name, const std::string& help, const char* folder) {
    std::error_code error;
    const std::filesystem::directory_iterator entries(folder, error);
    if (!error) set(name, help, std::distance(entries, {}));
  };
  prometheus::BuildCounter()
      .Name("process_cpu_seconds_total")
      .Help("Processor time, in user and system mode.")
      .Register(registry)
      .Add({})
      .Increment(static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  set("start_time_seconds", "When the process started, since the Unix epoch.", kStartTime.count());
  if (int64_t mapped = 0, resident = 0; std::ifstream("/proc/self/statm") >> mapped >> resident) {
    set("virtual_memory_bytes", "Address space in use.", mapped * sysconf(_SC_PAGESIZE));
    set("resident_memory_bytes", "Memory in use.", resident * sysconf(_SC_PAGESIZE));
  }
  count("open_fds", "Open file descriptors.", "/proc/self/fd");
  count("threads", "Threads of the process.", "/proc/self/task");
  if (rlimit files = {}; getrlimit(RLIMIT_NOFILE, &files) == 0)
    set("max_fds", "The most file descriptors that may be open.", files.rlim_cur);
}

}  // namespace lengthwise
