// Linear layers and convolutions. A band of rows stays in the second-level cache while the weights
// stream past it once, and each group of panels is fetched while the one before is multiplied.
#ifndef LENGTHWISE_CORE_KERNELS_PRODUCT_H_
#define LENGTHWISE_CORE_KERNELS_PRODUCT_H_

#include <cstdint>
#include <type_traits>

#include "core/kernels/balance.h"
#include "core/kernels/epilogue.h"
#include "core/kernels/kernels.h"
#include "core/kernels/methods.h"
#include "core/kernels/normalization.h"
#include "core/kernels/operands.h"
#include "core/kernels/patches.h"
#include "core/kernels/scratch.h"
#include "core/kernels/sharing.h"
#include "core/kernels/span.h"
#include "core/kernels/tile.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

inline constexpr int64_t kMostBandRows = 256;

// A smaller output is likely to be in a cache already. Asking for it takes time, which only a deep
// tile hides.
inline int64_t CachedFloats(int64_t depth) { return depth >= 256 ? 1 << 16 : 1 << 19; }

// How a product is cut into tasks: bands of rows, and for each band, parts of the width.
struct Split {
  int64_t bands;
  int64_t parts;
};

// Threads that share a band each convert its rows, and threads that share a part each read its
// weights. The second costs more, until a band is tall enough to hide the reading.
inline Split SplitFor(int64_t rows, int64_t groups, int64_t threads) {
  constexpr int64_t kTallEnough = 96;
  int64_t teams = Clamp(rows / kTallEnough, 1, threads);
  while (threads % teams != 0) --teams;
  const int64_t parts = Least(threads / teams, groups);
  return {.bands = Least(RoundUp(DivideUp(rows, kMostBandRows), threads / parts), rows),
          .parts = parts};
}

// The order in which a product takes its panels, which changes no result. If weights that nearly
// fit a cache are used again at once, those that were read last are the ones still there.
enum class Direction : uint8_t { kForwards, kBackwards };

// One task of a product, on the thread that makes it.
template <typename Method>
class Multiplication {
 public:
  Multiplication(const Product& job, Span rows, Direction direction)
      : job_(job),
        rows_(rows),
        backwards_(direction == Direction::kBackwards),
        in_place_(std::is_same_v<Operand, float> && !Method::kBalances && job.window == nullptr),
        outgrows_cache_(job.rows * job.width > CachedFloats(job.depth)),
        // The spare line takes what RowReader overshoots, and keeps rows off each other's sets.
        operand_stride_(kWidening * job.weights.lines + kLineWidth),
        operands_(in_place_ ? 0 : (rows.size() + Unit::kRows) * operand_stride_),
        patch_(job.window ? job.depth + kLineWidth : 0),
        widened_(Method::kWidens ? Unit::kPanels * kWidening * PanelWords() : 0) {}

  // A group is as many panels as one tile takes.
  void Run(Span groups) const {
    [[maybe_unused]] const Unit unit;
    Band band;
    band.rows = rows_;
    for (band.block = 0; band.block < job_.weights.blocks; ++band.block) {
      Prepare(band);
      for (int64_t i = 0; i < groups.size(); ++i) {
        const int64_t first = (backwards_ ? groups.end - 1 - i : groups.begin + i) * Unit::kPanels;
        MultiplyGroup(band, {first, Least(first + Unit::kPanels, job_.weights.panels)});
      }
    }
  }

 private:
  using Unit = typename Method::Unit;
  using Operand = typename Method::Operand;
  static constexpr bool kPairsFloats = Method::kPairs && std::is_same_v<Operand, float>;
  static constexpr int64_t kWidening = Method::kWidens ? 2 : 1;

  // Some rows, with one block of their inputs ready to multiply.
  struct Band {
    Span rows;
    int64_t block;
    const Word* operands;
    int64_t stride;
    int64_t lines;
    RowScale scales[kMostBandRows];
    bool has_wild_rows;  // Whether any is not finite, and may not be multiplied in pairs.
  };

  int64_t PanelWords() const { return job_.weights.lines * kLineWidth; }

  void Prepare(Band& band) const {
    const int64_t size = job_.weights.lines * Method::kWeightsPerWord;
    const Span inputs = {band.block * size, Least((band.block + 1) * size, job_.depth)};
    band.lines = RoundUp(DivideUp(inputs.size(), Method::kOperandsPerWord), Unit::kLineMultiple);
    // The first block also finds each row's quantization, from all of its inputs.
    const bool measures = Method::kQuantizes && band.block == 0;
    RowReader reader(job_, band.rows.begin, measures ? Span{0, job_.depth} : inputs);
    if (in_place_) {
      band.operands = reinterpret_cast<const Word*>(reader.Next(nullptr));
      band.stride = job_.depth;
      return;
    }
    Word* const operands = operands_.words();
    band.operands = operands;
    band.stride = operand_stride_;
    float* const patch = patch_.floats();
    for (int64_t i = 0; i < band.rows.size(); ++i) {
      auto* const to = reinterpret_cast<Operand*>(operands + i * band.stride);
      if constexpr (Method::kQuantizes) {
        const float* const from = reader.Next(patch);
        if (measures) band.scales[i] = QuantizationOf(job_.weights, from, job_.depth);
        Quantize(job_.weights, from, inputs, band.scales[i], to);
      } else if constexpr (Method::kBalances) {
        band.scales[i] = Balance({.from = reader.Next(patch),
                                  .factors = job_.weights.input_scale + inputs.begin,
                                  .count = inputs.size(),
                                  .most = kLargestInput},
                                 to);
      } else if constexpr (std::is_same_v<Operand, float>) {
        reader.CopyNext(to);
      } else {
        Round(reader.Next(patch), inputs.size(), band.lines * Method::kOperandsPerWord, to);
      }
    }
    // In a loop of its own, since it would wait for the stores that it straddles.
    if constexpr (Method::kPairs) SumPairs(band);
  }

  static void SumPairs(Band& band) {
    band.has_wild_rows = false;
    for (int64_t i = 0; i < band.rows.size(); ++i) {
      RowScale& scale = band.scales[i];
      band.has_wild_rows |= scale.is_wild;
      if (!scale.is_wild)
        scale.pair_sum = PairSum<Operand>(band.operands + i * band.stride, band.lines);
    }
  }

  void MultiplyGroup(const Band& band, Span panels) const {
    constexpr int64_t kWidth = Unit::kPanels * kLineWidth;
    constexpr int64_t kLineBytes = kLineWidth * sizeof(Word);
    const Weights& weights = job_.weights;
    const Word* const stored =
        weights.words + (band.block * weights.panels + panels.begin) * PanelWords();
    const int64_t words = panels.size() * PanelWords();
    const int64_t tiles = DivideUp(band.rows.size(), Unit::kRows);
    alignas(kLineBytes) Word tile_sums[Unit::kRows * kWidth];
    Tile tile = {
        .left_stride = band.stride,
        .right = Method::kWidens ? widened_.words() : stored,
        .panel_stride = kWidening * PanelWords(),
        .lines = band.lines,
        .sums = tile_sums,
        .sums_stride = kWidth,
        .ahead = reinterpret_cast<const char*>(backwards_ && panels.begin > 0 ? stored - words
                                                                              : stored + words),
        .ahead_step = Least(DivideUp(words * sizeof(Word), tiles * band.lines), kLineBytes),
        .narrow = stored};
    Sums sums = {.words = tile_sums,
                 .stride = kWidth,
                 .columns = {panels.begin * kLineWidth, Least(panels.end * kLineWidth, job_.width)},
                 .block = band.block,
                 .last_block = band.block == weights.blocks - 1};
    Columns<Method>::Fetch(weights, band.block, sums.columns);
    for (int64_t i = 0; i < tiles; ++i) {
      sums.rows = PartOf(band.rows, i, tiles);
      const int64_t first = sums.rows.begin - band.rows.begin;
      sums.scales = band.scales + first;
      tile.left = band.operands + first * band.stride;
      if (outgrows_cache_) PrefetchOutput(job_, sums);
      MultiplyTile(tile, sums.rows.size(), panels.size(), /*first=*/i == 0);
      if constexpr (kPairsFloats) {
        if (band.has_wild_rows) MultiplyWildRows(tile, sums, panels.size());
      }
      Finish<Method>(job_, sums);
      tile.ahead += tile.lines * tile.ahead_step;
    }
  }

  // Pairs would make NaN of an infinity, which a tanh or a ReLU might yet have made finite.
  static void MultiplyWildRows(Tile tile, const Sums& sums, int64_t panels) {
    for (int64_t row = 0; row < sums.rows.size(); ++row) {
      if (sums.scales[row].is_wild) VectorUnit<DotFloat32>::Multiply(tile, 1, panels);
      tile.left += tile.left_stride;
      tile.sums += tile.sums_stride;
    }
  }

  static void MultiplyTile(const Tile& tile, int64_t rows, int64_t panels, bool first) {
    if constexpr (Method::kWidens) {
      if (first) return Unit::template Multiply<typename Method::Widen>(tile, rows, panels);
    }
    Unit::Multiply(tile, rows, panels);
  }

  const Product& job_;
  const Span rows_;
  const bool backwards_;
  const bool in_place_;        // Whether tiles read the input as it is.
  const bool outgrows_cache_;  // Whether the output does.
  const int64_t operand_stride_;
  const Scratch operands_;
  const Scratch patch_;
  const Scratch widened_;
};

template <typename Method>
void MultiplyBy(const Product& job, Threads threads, Direction direction) {
  // Reading the weights takes about as long as multiplying this many rows by them.
  constexpr int64_t kReading = 8;
  threads = WorthUsing(threads, 1.0 * Most(job.rows, kReading) * job.depth * job.width);
  const int64_t groups = DivideUp(job.weights.panels, Method::Unit::kPanels);
  const Split split = SplitFor(job.rows, groups, threads.count);
  const auto normalize = [&](Span rows) {
    if (job.norm == nullptr) return;
    float* const first = job.output + rows.begin * job.output_stride;
    NormalizeRows(*job.norm,
                  {first, job.output_stride, first, job.output_stride, rows.size(), job.width});
  };
  Share(threads, split.bands * split.parts, [&](int64_t task) {
    const Span rows = PartOf({0, job.rows}, task / split.parts, split.bands);
    Multiplication<Method>(job, rows, direction)
        .Run(PartOf({0, groups}, task % split.parts, split.parts));
    if (split.parts == 1) normalize(rows);
  });
  if (split.parts > 1 && job.norm != nullptr)
    ShareNormalizing(threads, job.rows, job.width, normalize);
}

inline void MultiplyGoing(Direction direction, const Product& job, Threads threads) {
  if (job.rows == 0) return;
  const bool pairs = job.weights.pair_sums != nullptr;
  switch (job.weights.precision) {
    case Precision::kFloat32:
      return pairs ? MultiplyBy<Float32Method<true>>(job, threads, direction)
                   : MultiplyBy<Float32Method<false>>(job, threads, direction);
    case Precision::kInt16:
      return pairs ? MultiplyBy<Int16Method<true>>(job, threads, direction)
                   : MultiplyBy<Int16Method<false>>(job, threads, direction);
    case Precision::kBfloat16:
      return MultiplyBy<Bfloat16Method>(job, threads, direction);
    case Precision::kInt8:
      return MultiplyBy<Int8Method>(job, threads, direction);
  }
}

inline void Multiply(const Product& job, Threads threads) {
  MultiplyGoing(Direction::kForwards, job, threads);
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_PRODUCT_H_
