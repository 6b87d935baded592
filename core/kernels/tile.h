// The innermost loop of every product: a few rows times a few panels, summed in registers.
#ifndef LENGTHWISE_CORE_KERNELS_TILE_H_
#define LENGTHWISE_CORE_KERNELS_TILE_H_

#include <type_traits>
#include <utility>

#include "core/kernels/kernels.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// sums [rows, panels * kLineWidth] = left [rows, lines] x right [panels, lines, kLineWidth]
struct Tile {
  const Word* left;
  int64_t left_stride;
  const Word* right;
  int64_t panel_stride;
  int64_t lines;
  Word* sums;
  int64_t sums_stride;
  // For each line, `ahead_step` more bytes from here are fetched into the second-level cache.
  const char* ahead = nullptr;
  int64_t ahead_step = 0;
  const Word* narrow = nullptr;  // See VectorUnit::Multiply.
};

// Each of these adds to every lane of `sum` the dot product of that lane's two words.
struct DotFloat32 {
  using Vector = Floats;
  static Floats Add(Floats sum, Floats left, Floats right) { return Fma(left, right, sum); }
};

#ifdef __AVX512BF16__
struct DotBfloat16 {
  using Vector = Floats;
  static Floats Add(Floats sum, Floats left, Floats right) {
    return _mm512_dpbf16_ps(sum, BitCast<__m512bh>(left), BitCast<__m512bh>(right));
  }
};
#endif

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
// The left bytes are unsigned.
struct DotInt8 {
  using Vector = Ints;
  static Ints Add(Ints sum, Ints left, Ints right) {
#ifdef __AVX512VNNI__
    return BitCast<Ints>(_mm512_dpbusd_epi32(BitCast<__m512i>(sum), BitCast<__m512i>(left),
                                             BitCast<__m512i>(right)));
#else
    return BitCast<Ints>(_mm256_dpbusd_avx_epi32(BitCast<__m256i>(sum), BitCast<__m256i>(left),
                                                 BitCast<__m256i>(right)));
#endif
  }
};
#endif

struct DotInt16 {
  using Vector = Ints;
  static Ints Add(Ints sum, Ints left, Ints right) {
#if defined(__AVX512F__)
    return sum + BitCast<Ints>(_mm512_madd_epi16(BitCast<__m512i>(left), BitCast<__m512i>(right)));
#elif defined(__AVX2__)
    return sum + BitCast<Ints>(_mm256_madd_epi16(BitCast<__m256i>(left), BitCast<__m256i>(right)));
#else
    return sum + (left << 16 >> 16) * (right << 16 >> 16) + (left >> 16) * (right >> 16);
#endif
  }
};

// These give the first or the second half of each word's weights, at twice their size.
struct WidenBfloat16 {
  static Ints Half(Ints words, int half) { return half == 0 ? words << 16 : words & ~0xffff; }
};

struct WidenInt8 {
  static Ints Half(Ints words, int half) {
    const Ints top = half == 0 ? words << 16 : words;
    return (top << 8 >> 24 & 0xffff) | (top >> 8 & ~0xffff);
  }
};

// Multiplies tiles of up to kRows by kPanels, which leave a few registers for the operands.
template <typename Dot, bool kPrefetches = true>
class VectorUnit {
 public:
  static constexpr int kRows = 6;
  static constexpr int kPanels = kLanes == 16 ? 4 : 1;
  static constexpr int kLineMultiple = 1;

  // With `Widen`, the weights come from `narrow`, whose lines each make two, and are written to
  // `right` for the tiles that follow. The writing then hides behind the arithmetic.
  template <typename Widen = void>
  static void Multiply(const Tile& tile, int64_t rows, int64_t panels) {
    [&]<int... kSize>(std::integer_sequence<int, kSize...>) {
      static constexpr void (*kBySize[])(const Tile&) = {
          &MultiplyFixed<kSize / kPanels + 1, kSize % kPanels + 1, Widen>...};
      kBySize[(rows - 1) * kPanels + panels - 1](tile);
    }(std::make_integer_sequence<int, kRows * kPanels>());
  }

 private:
  using Vector = typename Dot::Vector;
  using Element = std::remove_reference_t<decltype(Vector{}[0])>;

  // Vector `i` of a line of the tile's weights.
  template <typename Widen>
  [[gnu::always_inline]] static Vector Right(const Tile& tile, int64_t line, int half, int i) {
    const int64_t panel = i / kVectorsPerLine * tile.panel_stride;
    const int64_t lane = i % kVectorsPerLine * kLanes;
    const Word* const wide = tile.right + panel + (line + half) * kLineWidth + lane;
    if constexpr (std::is_void_v<Widen>) {
      return Load<Vector>(wide);
    } else {
      const Word* const narrow = tile.narrow + panel / 2 + line * (kLineWidth / 2) + lane;
      const Ints words = Widen::Half(Load<Ints>(narrow), half);
      Store(const_cast<Word*>(wide), words);
      return BitCast<Vector>(words);
    }
  }

  template <int kHeight, int kPanelCount, typename Widen>
  static void MultiplyFixed(const Tile& given) {
    constexpr int kWidth = kPanelCount * kVectorsPerLine;
    const Tile tile = given;
    Vector sums[kHeight][kWidth] = {};
    const auto add_line = [&](int64_t line, int half) __attribute__((always_inline)) {
      Vector right[kWidth];
#pragma GCC unroll 4
      for (int i = 0; i < kWidth; ++i) right[i] = Right<Widen>(tile, line, half, i);
      if constexpr (kPrefetches) Prefetch(tile.ahead + (line + half) * tile.ahead_step);
#pragma GCC unroll 8
      for (int row = 0; row < kHeight; ++row) {
        const Word word = tile.left[row * tile.left_stride + line + half];
        const Vector left = BitCast<Element>(word) - Vector{};
#pragma GCC unroll 4
        for (int i = 0; i < kWidth; ++i) sums[row][i] = Dot::Add(sums[row][i], left, right[i]);
      }
    };
    int64_t line = 0;
    if constexpr (!std::is_void_v<Widen>) {
      for (; line + 1 < tile.lines; line += 2) {
        add_line(line, 0);
        add_line(line, 1);
      }
    }
#pragma GCC unroll 2
    for (; line < tile.lines; ++line) add_line(line, 0);
#pragma GCC unroll 8
    for (int row = 0; row < kHeight; ++row) {
#pragma GCC unroll 4
      for (int i = 0; i < kWidth; ++i)
        Store(tile.sums + row * tile.sums_stride + i * kLanes, sums[row][i]);
    }
  }
};

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_TILE_H_
