// Linear layers and convolutions. A band of rows stays in the second-level cache while the weights
// stream past it once, and each group of panels is fetched while the one before is multiplied.
#ifndef LENGTHWISE_KERNELS_PRODUCT_H_
#define LENGTHWISE_KERNELS_PRODUCT_H_

#include <omp.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "epilogue.h"
#include "functions.h"
#include "kernels.h"
#include "methods.h"
#include "operands.h"
#include "patches.h"
#include "scratch.h"
#include "span.h"
#include "tile.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

inline constexpr int64_t kMostBandRows = 256;

// A smaller output is likely to be in a cache already, and asking for it only takes time.
inline constexpr int64_t kCachedFloats = 1 << 19;

// How a product is cut into tasks: bands of rows, and for each band, parts of the width.
struct Split {
  int64_t bands;
  int64_t parts;
};

// Threads that share a band each convert its rows, and threads that share a part each read its
// weights. The second costs more, until a band is tall enough to hide the reading.
inline Split SplitFor(int64_t rows, int64_t groups, int64_t threads) {
  constexpr int64_t kTallEnough = 96;
  int64_t teams = std::clamp<int64_t>(rows / kTallEnough, 1, threads);
  while (threads % teams != 0) --teams;
  const int64_t parts = std::min(threads / teams, groups);
  return {.bands = std::min(RoundUp(DivideUp(rows, kMostBandRows), threads / parts), rows),
          .parts = parts};
}

template <typename Method>
class Multiplication {
 public:
  explicit Multiplication(const Product& job)
      : job_(job),
        groups_(DivideUp(job.weights.panels, Unit::kPanels)),
        split_(SplitFor(job.rows, groups_, omp_get_max_threads())),
        in_place_(std::is_same_v<Operand, float> && job.window == nullptr),
        outgrows_cache_(job.rows * job.width > kCachedFloats),
        // The spare line takes what RowReader overshoots, and keeps rows off each other's sets.
        operand_stride_(kWidening * job.weights.lines + kLineWidth),
        operands_(in_place_ ? 0
                            : (DivideUp(job.rows, split_.bands) + Unit::kRows) * operand_stride_),
        patch_(job.window ? job.depth + kLineWidth : 0),
        widened_(Method::kWidens ? Unit::kPanels * kWidening * PanelWords() : 0) {}

  void Run() const {
    const bool owns_rows = split_.parts == 1;
#pragma omp parallel
    {
      [[maybe_unused]] const Unit unit;
#pragma omp for schedule(dynamic)
      for (int64_t task = 0; task < split_.bands * split_.parts; ++task) {
        const Span rows = PartOf({0, job_.rows}, task / split_.parts, split_.bands);
        MultiplyBand(rows, PartOf({0, groups_}, task % split_.parts, split_.parts));
        if (owns_rows) NormalizeRows(rows);
      }
      if (!owns_rows)
        NormalizeRows(PartOf({0, job_.rows}, omp_get_thread_num(), omp_get_num_threads()));
    }
  }

 private:
  using Unit = typename Method::Unit;
  using Operand = typename Method::Operand;
  static constexpr int64_t kWidening = Method::kWidens ? 2 : 1;

  // Some rows, with one block of their inputs ready to multiply.
  struct Band {
    Span rows;
    int64_t block;
    const Word* operands;
    int64_t stride;
    int64_t lines;
    Quantization quantizations[kMostBandRows];
  };

  int64_t PanelWords() const { return job_.weights.lines * kLineWidth; }

  void MultiplyBand(Span rows, Span groups) const {
    Band band;
    band.rows = rows;
    for (band.block = 0; band.block < job_.weights.blocks; ++band.block) {
      Prepare(band);
      for (int64_t group = groups.begin; group < groups.end; ++group) {
        const int64_t first = group * Unit::kPanels;
        MultiplyGroup(band, {first, std::min(first + Unit::kPanels, job_.weights.panels)});
      }
    }
  }

  void Prepare(Band& band) const {
    const int64_t size = job_.weights.lines * Method::kWeightsPerWord;
    const Span inputs = {band.block * size, std::min((band.block + 1) * size, job_.depth)};
    band.lines = RoundUp(DivideUp(inputs.size(), Method::kOperandsPerWord), Unit::kLineMultiple);
    // The first block also finds each row's quantization, from all of its inputs.
    const bool measures = Method::kQuantizes && band.block == 0;
    RowReader reader(job_, band.rows.begin, measures ? Span{0, job_.depth} : inputs);
    if (in_place_) {
      band.operands = reinterpret_cast<const Word*>(reader.Next(nullptr));
      band.stride = job_.depth;
      return;
    }
    Word* const operands = operands_.Own();
    band.operands = operands;
    band.stride = operand_stride_;
    auto* const patch = patch_.Own<float>();
    for (int64_t i = 0; i < band.rows.size(); ++i) {
      auto* const to = reinterpret_cast<Operand*>(operands + i * band.stride);
      if constexpr (Method::kQuantizes) {
        const float* const from = reader.Next(patch);
        if (measures) band.quantizations[i] = QuantizationOf(job_.weights, from, job_.depth);
        Quantize(job_.weights, from, inputs, band.quantizations[i], to);
      } else if constexpr (std::is_same_v<Operand, float>) {
        reader.Next(to);
      } else {
        Round(reader.Next(patch), inputs.size(), band.lines * Method::kOperandsPerWord, to);
      }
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
        .right = Method::kWidens ? widened_.Own() : stored,
        .panel_stride = kWidening * PanelWords(),
        .lines = band.lines,
        .sums = tile_sums,
        .sums_stride = kWidth,
        .ahead = reinterpret_cast<const char*>(stored + words),
        .ahead_step = std::min(DivideUp(words * sizeof(Word), tiles * band.lines), kLineBytes),
        .narrow = stored};
    Sums sums = {
        .words = tile_sums,
        .stride = kWidth,
        .columns = {panels.begin * kLineWidth, std::min(panels.end * kLineWidth, job_.width)},
        .first_block = band.block == 0,
        .last_block = band.block == weights.blocks - 1};
    const Epilogue finish = EpilogueFor<Method::kPrecision>(job_.activation);
    for (int64_t i = 0; i < tiles; ++i) {
      sums.rows = PartOf(band.rows, i, tiles);
      const int64_t first = sums.rows.begin - band.rows.begin;
      sums.quantizations = band.quantizations + first;
      tile.left = band.operands + first * band.stride;
      if (outgrows_cache_) PrefetchOutput(job_, sums);
      MultiplyTile(tile, sums.rows.size(), panels.size(), /*first=*/i == 0);
      finish(job_, sums);
      tile.ahead += tile.lines * tile.ahead_step;
    }
  }

  static void MultiplyTile(const Tile& tile, int64_t rows, int64_t panels, bool first) {
    if constexpr (Method::kWidens) {
      if (first) return Unit::template Multiply<typename Method::Widen>(tile, rows, panels);
    }
    Unit::Multiply(tile, rows, panels);
  }

  void NormalizeRows(Span rows) const {
    if (job_.norm == nullptr) return;
    Normalize(*job_.norm, job_.output + rows.begin * job_.output_stride, rows.size(),
              job_.output_stride, job_.width);
  }

  const Product& job_;
  const int64_t groups_;  // Of as many panels as one tile takes.
  const Split split_;
  const bool in_place_;        // Whether tiles read the input as it is.
  const bool outgrows_cache_;  // Whether the output does.
  const int64_t operand_stride_;
  const Scratch operands_;
  const Scratch patch_;
  const Scratch widened_;
};

inline void Multiply(const Product& job) {
  if (job.rows == 0) return;
  switch (job.weights.precision) {
    case Precision::kFloat32:
      return Multiplication<Float32Method>(job).Run();
    case Precision::kBfloat16:
      return Multiplication<Bfloat16Method>(job).Run();
    case Precision::kInt8:
      return Multiplication<Int8Method>(job).Run();
  }
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_KERNELS_PRODUCT_H_
