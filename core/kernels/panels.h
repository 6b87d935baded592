// Products of any size, whose right factor is laid out as panels that are in cache.
#ifndef LENGTHWISE_CORE_KERNELS_PANELS_H_
#define LENGTHWISE_CORE_KERNELS_PANELS_H_

#include <cstdint>

#include "core/kernels/kernels.h"
#include "core/kernels/span.h"
#include "core/kernels/tile.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

inline const Word* AsWords(const float* floats) { return reinterpret_cast<const Word*>(floats); }

// Turns kLanes inputs of as many outputs, which `output(i)` gives, into those lines of a panel.
template <typename Output>
[[gnu::always_inline]] inline void LayOutSquare(float* lines, const Output& output) {
  Floats square[kLanes];
  Unrolled<kLanes>([&](int i) __attribute__((always_inline)) { square[i] = output(i); });
  Transpose(square);
  Unrolled<kLanes>([&](int i) { Store(lines + i * kLineWidth, square[i]); });
}

// `whole` may be of any size.
template <typename Dot = DotFloat32>
void MultiplyAll(const Tile& whole, int64_t rows, int64_t panels) {
  using Unit = VectorUnit<Dot, /*kPairs=*/false, /*kPrefetches=*/false>;
  if (panels == 0) return;
  Tile tile = whole;
  // Evenly, since a tile of one panel has too few sums to keep the multipliers busy.
  const int64_t at_once = DivideUp(panels, DivideUp(panels, Unit::kPanels));
  for (int64_t panel = 0; panel < panels; panel += at_once) {
    tile.right = whole.right + panel * whole.panel_stride;
    for (int64_t row = 0; row < rows; row += Unit::kRows) {
      tile.left = whole.left + row * whole.left_stride;
      tile.sums = whole.sums + row * whole.sums_stride + panel * kLineWidth;
      Unit::Multiply(tile, Least(Unit::kRows, rows - row), Least(at_once, panels - panel));
    }
  }
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_PANELS_H_
