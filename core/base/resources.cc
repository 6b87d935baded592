#include "core/base/resources.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

// "max" and "-1" mean no limit.
std::optional<double> QuotaIn(const fs::path& group) {
  double quota = 0;
  double period = 0;
  if (std::ifstream version_2(group / "cpu.max"); version_2) {
    version_2 >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

// This process's groups and all their parents. A container often sees only the top.
std::vector<fs::path> Groups(const fs::path& root, const std::string& controller) {
  const fs::path mount = root / "sys/fs/cgroup";
  std::vector<fs::path> groups = {mount, mount / controller};
  std::ifstream membership(root / "proc/self/cgroup");
  for (std::string line; std::getline(membership, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::find(controllers, controller) == controllers.end())
      continue;
    fs::path group = fields[1].empty() ? mount : mount / controller;
    for (const fs::path& part : fs::path(fields[2]).relative_path())
      groups.push_back(group /= part);
  }
  return groups;
}

}  // namespace

std::optional<double> CpuQuota(const fs::path& root) {
  std::optional<double> tightest;
  for (const fs::path& group : Groups(root, "cpu")) {
    const std::optional<double> quota = QuotaIn(group);
    if (quota && (!tightest || *quota < *tightest)) tightest = quota;
  }
  return tightest;
}

int UsableCores(const fs::path& root) {
  cpu_set_t allowed;
  const double cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                           ? static_cast<double>(CPU_COUNT(&allowed))
                           : std::thread::hardware_concurrency();
  return std::max(1, static_cast<int>(std::min(cores, CpuQuota(root).value_or(cores))));
}

int64_t UsableMemory(const fs::path& root) {
  uint64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const fs::path& group : Groups(root, "memory")) {
    for (const char* const file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      if (uint64_t limit = 0; std::ifstream(group / file) >> limit) bytes = std::min(bytes, limit);
    }
  }
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit = {}; getrlimit(resource, &limit) == 0)
      bytes = std::min(bytes, limit.rlim_cur);
  }
  return static_cast<int64_t>(bytes);
}

int64_t ResidentMemory() {
  int64_t mapped = 0;
  int64_t resident = 0;
  int64_t of_files = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> of_files;
  return (resident - of_files) * sysconf(_SC_PAGESIZE);
}

}  // namespace lengthwise
