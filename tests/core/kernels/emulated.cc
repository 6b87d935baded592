// A build of the kernels for instructions that this processor lacks, with those instructions
// written out as Intel's manual describes them. It tests all of such a build but the instructions
// themselves. EMULATE_AVX2_VNNI and EMULATE_AVX512_BF16 choose a build; the default is AMX.
//
// Like variant.cc, it calls no inline function of the standard library.
#include <immintrin.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace lengthwise::kernels::LENGTHWISE_ISA::emulation {

inline uint32_t DotBytes(uint32_t sum, uint32_t left, uint32_t right) {
  for (int bit = 0; bit < 32; bit += 8)
    sum += static_cast<uint8_t>(left >> bit) * static_cast<int8_t>(right >> bit);
  return sum;
}

inline uint32_t DotHalves(uint32_t sum, uint32_t left, uint32_t right) {
  for (int bit = 0; bit < 32; bit += 16)
    sum += static_cast<int16_t>(left >> bit) * static_cast<int16_t>(right >> bit);
  return sum;
}

inline float AsFloat(uint32_t bits) { return __builtin_bit_cast(float, bits); }

inline uint32_t DotBfloat16(uint32_t sum, uint32_t left, uint32_t right) {
  float total =
      __builtin_fmaf(AsFloat(left & 0xffff0000), AsFloat(right & 0xffff0000), AsFloat(sum));
  total = __builtin_fmaf(AsFloat(left << 16), AsFloat(right << 16), total);
  return __builtin_bit_cast(uint32_t, total);
}

// Out of line, or each tile would hold dozens of copies.
template <auto kDot, typename Sum, typename Operand>
[[gnu::noinline]] Sum DotLanes(Sum sum, Operand left, Operand right) {
  struct Lanes {
    uint32_t words[sizeof(Sum) / sizeof(uint32_t)];
  };
  auto sums = __builtin_bit_cast(Lanes, sum);
  const auto lefts = __builtin_bit_cast(Lanes, left);
  const auto rights = __builtin_bit_cast(Lanes, right);
  for (size_t i = 0; i < sizeof(Sum) / sizeof(uint32_t); ++i)
    sums.words[i] = kDot(sums.words[i], lefts.words[i], rights.words[i]);
  return __builtin_bit_cast(Sum, sums);
}

struct Halves {
  uint16_t bits[16];
};

// To the nearest, and ties to even.
template <typename Floats>
Halves ToBfloat16(Floats floats) {
  Halves rounded = {};
  for (int i = 0; i < 16; ++i) {
    const float value = floats[i];
    const auto bits = __builtin_bit_cast(uint32_t, value);
    rounded.bits[i] =
        __builtin_isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  return rounded;
}

struct TileRegister {
  uint32_t words[16][16];
};

inline thread_local bool configured = false;
inline thread_local TileRegister tiles[8];

// Using one before the thread configures them ends the process, as it would for real.
inline TileRegister& Register(int number) {
  if (!configured) std::abort();
  return tiles[number];
}

// Only palette 1 with eight whole registers is emulated.
inline void Configure(const void* operand) {
  uint8_t whole[64] = {1};
  for (int number = 0; number < 8; ++number) {
    whole[16 + 2 * number] = 64;
    whole[48 + number] = 16;
  }
  if (std::memcmp(operand, whole, sizeof whole) != 0) std::abort();
  std::memset(tiles, 0, sizeof tiles);
  configured = true;
}

inline void LoadTile(int number, const void* from, int64_t stride) {
  for (int row = 0; row < 16; ++row)
    std::memcpy(Register(number).words[row], static_cast<const char*>(from) + row * stride, 64);
}

inline void StoreTile(int number, void* to, int64_t stride) {
  for (int row = 0; row < 16; ++row)
    std::memcpy(static_cast<char*>(to) + row * stride, Register(number).words[row], 64);
}

// It touches only the registers, and the sanitizers' checks would take most of the tests' time.
template <auto kDot>
[[gnu::no_sanitize("address", "undefined")]] void DotTiles(TileRegister& __restrict sums,
                                                           const TileRegister& left,
                                                           const TileRegister& right) {
  for (int m = 0; m < 16; ++m) {
    for (int k = 0; k < 16; ++k) {
      for (int n = 0; n < 16; ++n)
        sums.words[m][n] = kDot(sums.words[m][n], left.words[m][k], right.words[k][n]);
    }
  }
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA::emulation

// NOLINTBEGIN(bugprone-reserved-identifier)
#ifdef EMULATE_AVX2_VNNI
#define __AVXVNNI__ 1
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 emulation::DotLanes<emulation::DotBytes>
#undef _mm256_dpwssd_avx_epi32
#define _mm256_dpwssd_avx_epi32 emulation::DotLanes<emulation::DotHalves>
#else
#define __AVX512BF16__ 1
#define _mm512_dpbf16_ps emulation::DotLanes<emulation::DotBfloat16>
#define _mm512_cvtneps_pbh emulation::ToBfloat16
#endif

#if !defined(EMULATE_AVX2_VNNI) && !defined(EMULATE_AVX512_BF16)
#define __AMX_TILE__ 1
#undef _tile_zero
#undef _tile_loadd
#undef _tile_stored
#undef _tile_dpbusd
#undef _tile_dpbf16ps
#define _tile_loadconfig emulation::Configure
#define _tile_release() emulation::configured = false
#define _tile_zero(number) emulation::Register(number) = {}
#define _tile_loadd emulation::LoadTile
#define _tile_stored emulation::StoreTile
#define DOT_TILES(dot, sums, left, right)                                        \
  emulation::DotTiles<dot>(emulation::Register(sums), emulation::Register(left), \
                           emulation::Register(right))
#define _tile_dpbusd(...) DOT_TILES(emulation::DotBytes, __VA_ARGS__)
#define _tile_dpbf16ps(...) DOT_TILES(emulation::DotBfloat16, __VA_ARGS__)
#endif
// NOLINTEND(bugprone-reserved-identifier)

#include "core/kernels/variant.cc"  // NOLINT(bugprone-suspicious-include)
