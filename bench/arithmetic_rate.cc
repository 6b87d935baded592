// Times a bare loop of each multiply-add instruction that this processor has, on the calling core.
// Prints CSV: the precision, the instruction, and multiplications plus additions per second.
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <ctime>
#include <iostream>
#include <string_view>
#include <vector>

// Twelve independent sums hide the instruction's latency. `sum` stands for the register's number.
#define LENGTHWISE_VECTOR_LOOP(instructions)                                                     \
  [](int64_t passes) {                                                                           \
    asm volatile("vzeroall\n1:\n.irp sum,0,1,2,3,4,5,6,7,8,9,10,11\n" instructions               \
                 "\n.endr\ndec %0\njnz 1b\nvzeroupper"                                           \
                 : "+r"(passes)                                                                  \
                 :                                                                               \
                 : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                   "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                \
  }

// The same twelve instructions a pass, on six tiles of sums.
#define LENGTHWISE_TILE_LOOP(instruction)                                           \
  [](int64_t passes) {                                                              \
    asm volatile("ldtilecfg %1\n1:\n.irp sum,0,1,2,3,4,5,0,1,2,3,4,5\n" instruction \
                 " %%tmm6,%%tmm7,%%tmm\\sum\n.endr\ndec %0\njnz 1b\ntilerelease"    \
                 : "+r"(passes)                                                     \
                 : "m"(kFullTiles)                                                  \
                 : "cc");                                                           \
  }

namespace {

constexpr int kInstructionsPerPass = 12;

// The operand of ldtilecfg.
struct alignas(64) TileConfig {
  uint8_t palette = 1;
  std::array<uint8_t, 15> reserved{};
  std::array<uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
};
constexpr TileConfig kFullTiles;

struct Loop {
  std::string_view precision;
  std::string_view instruction;
  bool supported = false;
  // How many one instruction does.
  int multiply_adds = 0;
  void (*run)(int64_t passes) = nullptr;
};

// Linux saves the tile registers only for a process that asks.
bool RequestTiles() {
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

std::vector<Loop> Loops() {
  const auto has = [](int support) { return support != 0; };
  const bool tiles = has(__builtin_cpu_supports("amx-tile")) && RequestTiles();
  return {
      {"float32", "256-bit FMA", has(__builtin_cpu_supports("fma")), 8,
       LENGTHWISE_VECTOR_LOOP("vfmadd231ps %%ymm14,%%ymm15,%%ymm\\sum")},
      {"float32", "512-bit FMA", has(__builtin_cpu_supports("avx512f")), 16,
       LENGTHWISE_VECTOR_LOOP("vfmadd231ps %%zmm14,%%zmm15,%%zmm\\sum")},
      // float16's products are those of 16-bit integers.
      {"float16", "256-bit vpmaddwd", has(__builtin_cpu_supports("avx2")), 16,
       LENGTHWISE_VECTOR_LOOP("vpmaddwd %%ymm14,%%ymm15,%%ymm12\n"
                              "vpaddd %%ymm12,%%ymm\\sum,%%ymm\\sum")},
      {"float16", "512-bit vpmaddwd", has(__builtin_cpu_supports("avx512bw")), 32,
       LENGTHWISE_VECTOR_LOOP("vpmaddwd %%zmm14,%%zmm15,%%zmm12\n"
                              "vpaddd %%zmm12,%%zmm\\sum,%%zmm\\sum")},
      {"float16", "256-bit vpdpwssd", has(__builtin_cpu_supports("avxvnni")), 16,
       LENGTHWISE_VECTOR_LOOP("%{vex%} vpdpwssd %%ymm14,%%ymm15,%%ymm\\sum")},
      {"float16", "512-bit vpdpwssd", has(__builtin_cpu_supports("avx512vnni")), 32,
       LENGTHWISE_VECTOR_LOOP("vpdpwssd %%zmm14,%%zmm15,%%zmm\\sum")},
      {"bfloat16", "512-bit vdpbf16ps", has(__builtin_cpu_supports("avx512bf16")), 32,
       LENGTHWISE_VECTOR_LOOP("vdpbf16ps %%zmm14,%%zmm15,%%zmm\\sum")},
      {"bfloat16", "AMX tdpbf16ps", tiles && has(__builtin_cpu_supports("amx-bf16")), 16 * 16 * 32,
       LENGTHWISE_TILE_LOOP("tdpbf16ps")},
      {"int8", "256-bit vpmaddubsw", has(__builtin_cpu_supports("avx2")), 32,
       LENGTHWISE_VECTOR_LOOP("vpmaddubsw %%ymm14,%%ymm15,%%ymm12\n"
                              "vpmaddwd %%ymm13,%%ymm12,%%ymm12\n"
                              "vpaddd %%ymm12,%%ymm\\sum,%%ymm\\sum")},
      {"int8", "512-bit vpmaddubsw", has(__builtin_cpu_supports("avx512bw")), 64,
       LENGTHWISE_VECTOR_LOOP("vpmaddubsw %%zmm14,%%zmm15,%%zmm12\n"
                              "vpmaddwd %%zmm13,%%zmm12,%%zmm12\n"
                              "vpaddd %%zmm12,%%zmm\\sum,%%zmm\\sum")},
      {"int8", "256-bit vpdpbusd", has(__builtin_cpu_supports("avxvnni")), 32,
       LENGTHWISE_VECTOR_LOOP("%{vex%} vpdpbusd %%ymm14,%%ymm15,%%ymm\\sum")},
      {"int8", "512-bit vpdpbusd", has(__builtin_cpu_supports("avx512vnni")), 64,
       LENGTHWISE_VECTOR_LOOP("vpdpbusd %%zmm14,%%zmm15,%%zmm\\sum")},
      {"int8", "AMX tdpbusd", tiles && has(__builtin_cpu_supports("amx-int8")), 16 * 16 * 64,
       LENGTHWISE_TILE_LOOP("tdpbusd")},
  };
}

// In processor time, as the contenders are measured.
double OperationsPerSecond(const Loop& loop) {
  constexpr int64_t kPasses = 100'000;
  constexpr double kSeconds = 0.06;
  const std::clock_t start = std::clock();
  double elapsed = 0;
  int64_t passes = 0;
  while (elapsed < kSeconds) {
    loop.run(kPasses);
    passes += kPasses;
    elapsed = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  }
  return 2.0 * loop.multiply_adds * kInstructionsPerPass * passes / elapsed;
}

}  // namespace

int main() {
  for (const Loop& loop : Loops()) {
    if (!loop.supported) continue;
    std::cout << loop.precision << ',' << loop.instruction << ',' << OperationsPerSecond(loop)
              << '\n';
  }
}
