// A build of the kernels for instructions that this processor lacks, with those instructions
// written out as Intel's manual describes them. It tests all of such a build but the instructions
// themselves. EMULATE_AVX2_VNNI and EMULATE_AVX512_BF16 choose a build; the default is AMX.
#include <immintrin.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <optional>

namespace emulation {

template <typename Lane, typename Vector>
auto Lanes(const Vector& vector) {
  return std::bit_cast<std::array<Lane, sizeof(Vector) / sizeof(Lane)>>(vector);
}

inline uint32_t DotBytes(uint32_t sum, uint32_t left, uint32_t right) {
  for (int i = 0; i < 4; ++i) sum += Lanes<uint8_t>(left)[i] * Lanes<int8_t>(right)[i];
  return sum;
}

inline uint32_t DotBfloat16(uint32_t sum, uint32_t left, uint32_t right) {
  auto total = std::bit_cast<float>(sum);
  total = std::fma(std::bit_cast<float>(left & 0xffff0000),
                   std::bit_cast<float>(right & 0xffff0000), total);
  total = std::fma(std::bit_cast<float>(left << 16), std::bit_cast<float>(right << 16), total);
  return std::bit_cast<uint32_t>(total);
}

template <auto kDot, typename Sum, typename Operand>
Sum DotLanes(Sum sum, Operand left, Operand right) {
  auto sums = Lanes<uint32_t>(sum);
  for (size_t i = 0; i < sums.size(); ++i)
    sums[i] = kDot(sums[i], Lanes<uint32_t>(left)[i], Lanes<uint32_t>(right)[i]);
  return std::bit_cast<Sum>(sums);
}

// To the nearest, and ties to even.
template <typename Floats>
std::array<uint16_t, 16> ToBfloat16(Floats floats) {
  std::array<uint16_t, 16> rounded = {};
  for (size_t i = 0; i < rounded.size(); ++i) {
    const uint32_t bits = Lanes<uint32_t>(floats)[i];
    rounded[i] =
        std::isnan(floats[i]) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  return rounded;
}

using TileRegister = std::array<std::array<uint32_t, 16>, 16>;

// Unset until the thread configures them: using one then ends the process, as it would for real.
inline thread_local std::optional<std::array<TileRegister, 8>> tiles;

inline TileRegister& Register(int number) { return tiles.value().at(number); }

// Only palette 1 with eight whole registers is emulated.
inline void Configure(const void* operand) {
  std::array<uint8_t, 64> whole = {1};
  for (int number = 0; number < 8; ++number) {
    whole[16 + 2 * number] = 64;
    whole[48 + number] = 16;
  }
  if (std::memcmp(operand, whole.data(), whole.size()) != 0) std::abort();
  tiles.emplace();
}

inline void LoadTile(int number, const void* from, int64_t stride) {
  for (int row = 0; row < 16; ++row)
    std::memcpy(Register(number)[row].data(), static_cast<const char*>(from) + row * stride, 64);
}

inline void StoreTile(int number, void* to, int64_t stride) {
  for (int row = 0; row < 16; ++row)
    std::memcpy(static_cast<char*>(to) + row * stride, Register(number)[row].data(), 64);
}

template <auto kDot>
void DotTiles(TileRegister& sums, const TileRegister& left, const TileRegister& right) {
  for (int m = 0; m < 16; ++m) {
    for (int k = 0; k < 16; ++k) {
      for (int n = 0; n < 16; ++n) sums[m][n] = kDot(sums[m][n], left[m][k], right[k][n]);
    }
  }
}

}  // namespace emulation

// NOLINTBEGIN(bugprone-reserved-identifier)
#ifdef EMULATE_AVX2_VNNI
#define __AVXVNNI__ 1
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 emulation::DotLanes<emulation::DotBytes>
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
#define _tile_release emulation::tiles.reset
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

#include "variant.cc"  // NOLINT(bugprone-suspicious-include)

const lengthwise::kernels::Kernels& lengthwise::kernels::Fastest() {
  return LENGTHWISE_ISA::kKernels;
}
