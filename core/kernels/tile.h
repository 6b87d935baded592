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

// Each of these adds to every lane of `sum` the dot product of that lane's two words. `Plus` adds
// two words' numbers, one by one. Some use assembly, since with an intrinsic GCC copies the sums
// from register to register at every step.
struct DotFloat32 {
  using Vector = Floats;
  static Floats Plus(Floats a, Floats b) { return a + b; }
  static Floats Add(Floats sum, Floats left, Floats right) {
#ifdef __AVX2__
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
    return sum;
#else
    return Fma(left, right, sum);
#endif
  }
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

// Its sums wrap around, so only the last one has to fit.
struct DotInt16 {
  using Vector = Words;
  static Words Plus(Words a, Words b) {
    using Halves [[gnu::vector_size(sizeof(Words))]] = uint16_t;
    return BitCast<Words>(BitCast<Halves>(a) + BitCast<Halves>(b));
  }
  static Words Add(Words sum, Words left, Words right) {
#if defined(__AVX512VNNI__)
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
    return sum;
#elif defined(__AVX512F__)
    return sum + BitCast<Words>(_mm512_madd_epi16(BitCast<__m512i>(left), BitCast<__m512i>(right)));
#elif defined(__AVXVNNI__)
    return BitCast<Words>(_mm256_dpwssd_avx_epi32(BitCast<__m256i>(sum), BitCast<__m256i>(left),
                                                  BitCast<__m256i>(right)));
#elif defined(__AVX2__)
    return sum + BitCast<Words>(_mm256_madd_epi16(BitCast<__m256i>(left), BitCast<__m256i>(right)));
#else
    const auto high = [](Words words) { return BitCast<Words>(BitCast<Ints>(words) >> 16); };
    return sum + high(left << 16) * high(right << 16) + high(left) * high(right);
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
//
// With kPairs it takes the first two of every three lines by Winograd's inner product:
//   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
// That is two additions and two multiplications for three lines, so a core with two adders beside
// its two multipliers keeps all four busy. The last two terms are left for the caller to subtract.
// Their sums belong to a row and to an output, so they cost little.
template <typename Dot, bool kPairs = false, bool kPrefetches = true>
class VectorUnit {
 public:
  static constexpr int kRows = !kPairs ? 6 : kLanes == 16 ? 5 : 4;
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

  template <typename Widen, int kWidth>
  [[gnu::always_inline]] static void LoadLine(const Tile& tile, int64_t line, int half,
                                              Vector (&right)[kWidth]) {
    Unrolled<kWidth>([&](int i) { right[i] = Right<Widen>(tile, line, half, i); });
    if constexpr (kPrefetches) Prefetch(tile.ahead + (line + half) * tile.ahead_step);
  }

  [[gnu::always_inline]] static Vector Left(const Tile& tile, int row, int64_t line) {
    return BitCast<Element>(tile.left[row * tile.left_stride + line]) - Vector{};
  }

  template <typename Widen, int kHeight, int kWidth>
  [[gnu::always_inline]] static void AddLine(const Tile& tile, int64_t line, int half,
                                             Vector (&sums)[kHeight][kWidth]) {
    Vector right[kWidth];
    LoadLine<Widen>(tile, line, half, right);
    Unrolled<kHeight>([&](int row) {
      const Vector left = Left(tile, row, line + half);
      Unrolled<kWidth>([&](int i) { sums[row][i] = Dot::Add(sums[row][i], left, right[i]); });
    });
  }

  // A short tile often has all of a product's rows, and then waits for its weights. Pairs take more
  // instructions for each line, so the processor by itself would ask for too few at a time.
  template <int kPanelCount>
  [[gnu::always_inline]] static void FetchLines(const Tile& tile, int64_t line) {
    constexpr int64_t kLinesAhead = 24;
    Unrolled<3 * kPanelCount>([&](int i) __attribute__((always_inline)) {
      __builtin_prefetch(tile.right + i / 3 * tile.panel_stride +
                         (line + kLinesAhead + i % 3) * kLineWidth);
    });
  }

  template <int kHeight, int kWidth>
  [[gnu::always_inline]] static void AddPair(const Tile& tile, int64_t line,
                                             Vector (&sums)[kHeight][kWidth]) {
    Vector b0[kWidth];
    Vector b1[kWidth];
    LoadLine<void>(tile, line, 0, b0);
    LoadLine<void>(tile, line + 1, 0, b1);
    if constexpr (kHeight < kRows) FetchLines<kWidth / kVectorsPerLine>(tile, line);
    Unrolled<kHeight>([&](int row) {
      const Vector a0 = Left(tile, row, line);
      const Vector a1 = Left(tile, row, line + 1);
      Unrolled<kWidth>([&](int i) {
        sums[row][i] = Dot::Add(sums[row][i], Dot::Plus(a0, b1[i]), Dot::Plus(a1, b0[i]));
      });
    });
  }

  template <int kHeight, int kPanelCount, typename Widen>
  [[gnu::flatten]] static void MultiplyFixed(const Tile& given) {
    constexpr int kWidth = kPanelCount * kVectorsPerLine;
    const Tile tile = given;
    Vector sums[kHeight][kWidth];
    Unrolled<kHeight * kWidth>([&](int i) { sums[i / kWidth][i % kWidth] = Vector{}; });
    int64_t line = 0;
    if constexpr (kPairs) {
      for (; line + 2 < tile.lines; line += 3) {
        AddPair(tile, line, sums);
        AddLine<Widen>(tile, line + 2, 0, sums);
      }
    } else if constexpr (!std::is_void_v<Widen>) {
      for (; line + 1 < tile.lines; line += 2) {
        AddLine<Widen>(tile, line, 0, sums);
        AddLine<Widen>(tile, line, 1, sums);
      }
    }
    for (; line < tile.lines; ++line) AddLine<Widen>(tile, line, 0, sums);
    Unrolled<kHeight>([&](int row) {
      Unrolled<kWidth>(
          [&](int i) { Store(tile.sums + row * tile.sums_stride + i * kLanes, sums[row][i]); });
    });
  }
};

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_TILE_H_
