#include "tests/core/kernels/builds.h"

#include <string_view>
#include <thread>

namespace lengthwise::kernels {

// clang-format off
namespace emulated_avx2_vnni { extern const Kernels kKernels; }
namespace emulated_avx512_bf16 { extern const Kernels kKernels; }
namespace emulated_amx { extern const Kernels kKernels; }
// clang-format on

namespace {

const Kernels* FindRunnable(std::string_view isa) {
  for (const Kernels* build : Runnable()) {
    if (build->isa == isa) return build;
  }
  return nullptr;
}

}  // namespace

std::vector<const Kernels*> Builds() {
  std::vector<const Kernels*> builds(Runnable().begin(), Runnable().end());
#ifdef LENGTHWISE_MAIN_X86_BUILDS
  const bool has_vnni = __builtin_cpu_supports("avx512vnni");
  if (has_vnni && !FindRunnable("amx")) builds.push_back(&emulated_amx::kKernels);
#ifdef LENGTHWISE_ALL_X86_BUILDS
  if (has_vnni && !FindRunnable("avx512_bf16")) builds.push_back(&emulated_avx512_bf16::kKernels);
  if (FindRunnable("avx2") && !FindRunnable("avx2_vnni"))
    builds.push_back(&emulated_avx2_vnni::kKernels);
#endif
#endif
  return builds;
}

Threads RealThreads(int count) {
  return {count, [](int calls, void (*work)(void*, int), void* context) {
            std::vector<std::thread> threads;
            threads.reserve(calls);
            for (int i = 0; i < calls; ++i) threads.emplace_back(work, context, i);
            for (std::thread& thread : threads) thread.join();
          }};
}

Threads ThreadsInTurn(int count) {
  return {count, [](int calls, void (*work)(void*, int), void* context) {
            for (int i = calls - 1; i >= 0; --i) work(context, i);
          }};
}

std::vector<Threads> SomeThreads() {
  return {{.count = 1}, RealThreads(2), RealThreads(3), RealThreads(7), ThreadsInTurn(5)};
}

const Kernels& BuildTest::peer() {
  return *FindRunnable(&kernels() == FindRunnable("baseline") ? "baseline" : "avx2");
}

}  // namespace lengthwise::kernels
