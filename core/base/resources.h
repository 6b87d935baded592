// How many processors, and how much memory, this process may really use.
#ifndef LENGTHWISE_CORE_BASE_RESOURCES_H_
#define LENGTHWISE_CORE_BASE_RESOURCES_H_

#include <cstdint>
#include <filesystem>
#include <optional>

namespace lengthwise {

// The tightest limit, in cores, of this process's control group and those above it, in version 1 or
// 2. `root` stands for "/".
std::optional<double> CpuQuota(const std::filesystem::path& root = "/");

// The smaller of the affinity mask and the quota, rounded down, since more threads would be
// throttled. At least 1.
int UsableCores(const std::filesystem::path& root = "/");

// In bytes: the least of the machine's memory, the control groups' limits and the process's own.
int64_t UsableMemory(const std::filesystem::path& root = "/");

// In bytes, without the pages of files, which the system can take back.
int64_t ResidentMemory();

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_BASE_RESOURCES_H_
