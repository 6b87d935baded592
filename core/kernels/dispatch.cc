// Chooses among the builds of variant.cc, which CMakeLists.txt lists with their flags.
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "core/kernels/kernels.h"

namespace lengthwise::kernels {

// clang-format off
namespace baseline { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace avx2_vnni { extern const Kernels kKernels; }
namespace avx512 { extern const Kernels kKernels; }
namespace avx512_vnni { extern const Kernels kKernels; }
namespace avx512_bf16 { extern const Kernels kKernels; }
namespace amx { extern const Kernels kKernels; }
// clang-format on

namespace {

struct Variant {
  const Kernels* kernels;
  bool (*runs_here)();
};

#ifdef LENGTHWISE_MAIN_X86_BUILDS
bool HasAvx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
bool HasAvx512() {
  return HasAvx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
bool HasAvx512Vnni() { return HasAvx512() && __builtin_cpu_supports("avx512vnni"); }
bool HasAvx512Bf16() { return HasAvx512Vnni() && __builtin_cpu_supports("avx512bf16"); }
#endif

#ifdef LENGTHWISE_ALL_X86_BUILDS
bool HasAvx2Vnni() { return HasAvx2() && __builtin_cpu_supports("avxvnni"); }

// Linux lets a process use the tile registers only once it has asked.
bool HasAmx() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  return HasAvx512Bf16() && __builtin_cpu_supports("amx-int8") &&
         __builtin_cpu_supports("amx-bf16") &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

// Fastest first.
constexpr Variant kVariants[] = {
#if defined(LENGTHWISE_ALL_X86_BUILDS)
    {&amx::kKernels, HasAmx},
    {&avx512_bf16::kKernels, HasAvx512Bf16},
    {&avx512_vnni::kKernels, HasAvx512Vnni},
    {&avx512::kKernels, HasAvx512},
    {&avx2_vnni::kKernels, HasAvx2Vnni},
    {&avx2::kKernels, HasAvx2},
#elif defined(LENGTHWISE_MAIN_X86_BUILDS)
    {&avx512_bf16::kKernels, HasAvx512Bf16},
    {&avx2::kKernels, HasAvx2},
#endif
    {&baseline::kKernels, [] { return true; }},
};

// Not from Runnable(), so that a process which may not use AMX does not ask for it.
const Variant& Choose() {
  const Variant* first = std::begin(kVariants);
  const Variant* const end = std::end(kVariants);
  if (const char* most = std::getenv("LENGTHWISE_MAX_CPU_ISA"); most != nullptr && *most != 0) {
    first = std::find_if(first, end, [&](const Variant& variant) {
      return std::string_view(variant.kernels->isa) == most;
    });
  }
  if (first == end) {
    std::string message = "LENGTHWISE_MAX_CPU_ISA must be unset or one of:";
    for (const Variant& variant : kVariants) message.append(" ").append(variant.kernels->isa);
    throw std::invalid_argument(message);
  }
  return *std::find_if(first, end, [](const Variant& variant) { return variant.runs_here(); });
}

bool ChoosePairing() {
  const char* const given = std::getenv("LENGTHWISE_CPU_PAIRING");
  const std::string_view wish = given == nullptr ? "" : given;
  if (wish == "on" || wish == "off") return wish == "on";
  if (!wish.empty()) throw std::invalid_argument("LENGTHWISE_CPU_PAIRING must be unset, on or off");
#ifdef LENGTHWISE_MAIN_X86_BUILDS
  return __builtin_cpu_is("amd") && &Fastest() != &baseline::kKernels;
#else
  return false;
#endif
}

}  // namespace

std::span<const Kernels* const> Runnable() {
  // Never destroyed, since other threads may outlive main.
  static const auto& runnable = *[] {
    auto* const found = new std::vector<const Kernels*>;
    for (const Variant& variant : kVariants) {
      if (variant.runs_here()) found->push_back(variant.kernels);
    }
    return found;
  }();
  return runnable;
}

const Kernels& Fastest() {
  static const Kernels& chosen = *Choose().kernels;
  return chosen;
}

bool PairsProducts() {
  static const bool pairs = ChoosePairing();
  return pairs;
}

}  // namespace lengthwise::kernels
