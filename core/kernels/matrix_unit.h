// Tiles on AMX, whose eight registers each hold 16 rows of 16 words.
#ifndef LENGTHWISE_CORE_KERNELS_MATRIX_UNIT_H_
#define LENGTHWISE_CORE_KERNELS_MATRIX_UNIT_H_

#ifdef __AMX_TILE__

#include <immintrin.h>

#include "core/kernels/kernels.h"
#include "core/kernels/tile.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// The operand of LDTILECFG. It is a constant because GCC's intrinsic admits to reading only its
// first bytes, so stores to the rest could be optimized away.
struct alignas(64) TileShapes {
  uint8_t palette = 1;
  uint8_t start_row = 0;
  uint8_t reserved[14] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
inline constexpr TileShapes kTileShapes;

// As VectorUnit, but it reads and writes whole registers: `left` and `sums` need room for kRows
// rows. A thread may multiply only while it holds one of these.
template <Precision kPrecision>
class MatrixUnit {
 public:
  static constexpr int kRows = 32;
  static constexpr int kPanels = 2;
  static constexpr int kLineMultiple = 16;

  MatrixUnit() { _tile_loadconfig(&kTileShapes); }
  ~MatrixUnit() { _tile_release(); }

  MatrixUnit(const MatrixUnit&) = delete;
  MatrixUnit& operator=(const MatrixUnit&) = delete;

// The intrinsics paste register numbers into assembly, so those must be literals.
#define LENGTHWISE_DOT(sums, left, right)         \
  if constexpr (kPrecision == Precision::kInt8) { \
    _tile_dpbusd(sums, left, right);              \
  } else {                                        \
    _tile_dpbf16ps(sums, left, right);            \
  }

  // Registers 0 to 3 hold the sums, 4 and 5 the rows, and 6 and 7 the panels.
  static void Multiply(const Tile& tile, int64_t rows, int64_t panels) {
    constexpr int64_t kLineBytes = kLineWidth * sizeof(Word);
    const int64_t left_bytes = tile.left_stride * sizeof(Word);
    const int64_t sums_bytes = tile.sums_stride * sizeof(Word);
    const int64_t second_panel = panels > 1 ? tile.panel_stride : 0;
    // GCC's intrinsics do not say that they read memory.
    asm volatile("" ::: "memory");
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (int64_t line = 0; line < tile.lines; line += kLineMultiple) {
      _tile_loadd(4, tile.left + line, left_bytes);
      _tile_loadd(6, tile.right + line * kLineWidth, kLineBytes);
      LENGTHWISE_DOT(0, 4, 6)
      _tile_loadd(7, tile.right + second_panel + line * kLineWidth, kLineBytes);
      LENGTHWISE_DOT(1, 4, 7)
      if (rows > 16) {
        _tile_loadd(5, tile.left + 16 * tile.left_stride + line, left_bytes);
        LENGTHWISE_DOT(2, 5, 6)
        LENGTHWISE_DOT(3, 5, 7)
      }
      for (int64_t byte = 0; byte < kLineMultiple * tile.ahead_step; byte += kLineBytes)
        Prefetch(tile.ahead + line * tile.ahead_step + byte);
    }
    _tile_stored(0, tile.sums, sums_bytes);
    _tile_stored(1, tile.sums + kLineWidth, sums_bytes);
    _tile_stored(2, tile.sums + 16 * tile.sums_stride, sums_bytes);
    _tile_stored(3, tile.sums + 16 * tile.sums_stride + kLineWidth, sums_bytes);
  }

#undef LENGTHWISE_DOT
};

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // __AMX_TILE__

#endif  // LENGTHWISE_CORE_KERNELS_MATRIX_UNIT_H_
