#include "core/runtime/threads.h"

#include <ATen/Parallel.h>
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace lengthwise {
namespace {

using OpenMpSetter = void (*)(int);

// One build runs on LibTorch with LLVM's OpenMP or with GNU's, so it links neither. Null if
// LibTorch's has no such function.
OpenMpSetter FindBesideTorch(const char* name) {
  Dl_info torch = {};
  if (dladdr(reinterpret_cast<void*>(&at::get_num_threads), &torch) == 0) return nullptr;
  return reinterpret_cast<OpenMpSetter>(
      dlsym(dlopen(torch.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name));
}

bool IsForkedChild() {
  constexpr int kFlagsField = 9;
  constexpr uint64_t kForkedWithoutExec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  // The second field is a name in brackets, which may hold anything.
  const std::vector<std::string_view> fields =
      absl::StrSplit(std::string_view(line).substr(line.rfind(')') + 1), ' ');
  uint64_t flags = 0;
  return fields.size() > kFlagsField && absl::SimpleAtoi(fields[kFlagsField - 2], &flags) &&
         (flags & kForkedWithoutExec) != 0;
}

// Importing scikit-learn tells LLVM's OpenMP not to start afresh after a fork. A child's parallel
// region would then wait for ever for its parent's threads.
bool HasLostOpenMpThreads() {
  const char* const setting = std::getenv("KMP_INIT_AT_FORK");
  bool starts_afresh = true;
  return setting != nullptr && absl::SimpleAtob(setting, &starts_afresh) && !starts_afresh &&
         FindBesideTorch("kmp_set_blocktime") != nullptr && IsForkedChild();
}

}  // namespace

// OpenMP keeps a count for each calling thread, which LibTorch, MKL and compiled models all follow.
// at::set_num_threads would also clear caches and rebuild a pool, too much to do for each batch.
void UseTorchThreads(int threads) {
  static const OpenMpSetter kSetThreads = FindBesideTorch("omp_set_num_threads");
  thread_local const bool kMustRunAlone = HasLostOpenMpThreads();
  at::get_num_threads();  // Its first call in a thread would undo the setting.
  if (kSetThreads != nullptr) kSetThreads(kMustRunAlone ? 1 : threads);
}

void LimitSpinning() {
  static const OpenMpSetter kSetMilliseconds =
      std::getenv("KMP_BLOCKTIME") == nullptr && std::getenv("OMP_WAIT_POLICY") == nullptr
          ? FindBesideTorch("kmp_set_blocktime")
          : nullptr;
  if (kSetMilliseconds != nullptr) kSetMilliseconds(1);
}

}  // namespace lengthwise
