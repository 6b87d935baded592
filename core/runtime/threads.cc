#include "core/runtime/threads.h"

#include <ATen/Parallel.h>
#include <dlfcn.h>

#include <cstdlib>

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

}  // namespace

// OpenMP keeps a count for each calling thread, which LibTorch, MKL and compiled models all follow.
// at::set_num_threads would also clear caches and rebuild a pool, too much to do for each batch.
void UseTorchThreads(int threads) {
  static const OpenMpSetter kSetThreads = FindBesideTorch("omp_set_num_threads");
  at::get_num_threads();  // Its first call in a thread would undo the setting.
  if (kSetThreads != nullptr) kSetThreads(threads);
}

void LimitSpinning() {
  static const OpenMpSetter kSetMilliseconds =
      std::getenv("KMP_BLOCKTIME") == nullptr && std::getenv("OMP_WAIT_POLICY") == nullptr
          ? FindBesideTorch("kmp_set_blocktime")
          : nullptr;
  if (kSetMilliseconds != nullptr) kSetMilliseconds(1);
}

}  // namespace lengthwise
