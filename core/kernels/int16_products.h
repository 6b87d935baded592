// Attention's two products in 16-bit integers, with the contract of FloatProducts.
//
// Each query, key and value has a step of its own, so no bit depends on a key that a query does not
// see. The steps give all three one norm, and a block of weights one sum, and so nothing overflows.
#ifndef LENGTHWISE_CORE_KERNELS_INT16_PRODUCTS_H_
#define LENGTHWISE_CORE_KERNELS_INT16_PRODUCTS_H_

#include <cstdint>

#include "core/kernels/functions.h"
#include "core/kernels/head.h"
#include "core/kernels/kernels.h"
#include "core/kernels/panels.h"
#include "core/kernels/scratch.h"
#include "core/kernels/span.h"
#include "core/kernels/tile.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// Up to a few lines of a head's queries, keys or values, with their steps.
class ScaledCells {
 public:
  static constexpr int64_t kMost = 2 * kLineWidth;
  static constexpr float kNorm = 32'700;

  struct Place {
    const float* first;
    int64_t stride;
    int64_t count;
    int64_t width;
    const float* origin = nullptr;
  };

  [[gnu::always_inline]] explicit ScaledCells(const Place& place) : place_(place) {
    for (int64_t first = 0; first < place.count; first += kLanes) {
      const Floats squares = ReduceEach<Add>(place.count - first, [&](int64_t cell) {
        return PartialSums(place.width, [&](int64_t i, int64_t lanes) {
          return Square(At(first + cell, i, lanes));
        });
      });
      // It stands for the squares that are too small for a float.
      const Floats norms = Sqrt(squares + 0x1p-100F);
      Store(steps_ + first, norms * (1 / kNorm));
      Store(factors_ + first, kNorm / norms);
    }
  }

  // They are finite past the last cell's, up to a whole vector.
  const float* steps() const { return steps_; }

  // Its numbers are in the low halves.
  [[gnu::always_inline]] Words Rounded(int64_t cell, int64_t i, int64_t lanes) const {
    return BitCast<Words>(Fma(At(cell, i, lanes), Splat(factors_[cell]), Splat(kRounder)));
  }

  // Each cell becomes a row of `stride` words, which has room for whole vectors.
  [[gnu::always_inline]] void Write(Word* rows, int64_t stride) const {
    for (int64_t cell = 0; cell < place_.count; ++cell) {
      for (int64_t i = 0; i < place_.width; i += 2 * kLanes) {
        Store(rows + cell * stride + i / 2,
              LowHalves(Rounded(cell, i, place_.width - i),
                        Rounded(cell, i + kLanes, place_.width - i - kLanes)));
      }
    }
  }

 private:
  [[gnu::always_inline]] Floats At(int64_t cell, int64_t i, int64_t lanes) const {
    const Floats x = LoadUpTo(place_.first + cell * place_.stride + i, lanes);
    return place_.origin ? x - LoadUpTo(place_.origin + i, lanes) : x;
  }

  const Place place_;
  float steps_[kMost] = {};
  float factors_[kMost];
};

class Int16Products {
 public:
  explicit Int16Products(const Head& head)
      : head_(head),
        key_lines_(RoundUp(DivideUp(head.job.key_width, 2), kLineWidth)),
        keys_(head.scores_stride * key_lines_),
        values_(head.scores_stride / 2 * head.mixed_stride),
        key_steps_(head.scores_stride),
        value_steps_(head.scores_stride),
        rows_(kQueriesAtOnce * Most(key_lines_, kWeightsStride)),
        sums_(kQueriesAtOnce * head.mixed_stride) {
    for (int64_t first = 0; first < head.scores_stride; first += kLanes) {
      // A vector that is all padding repeats the last key.
      const int64_t from = Least(first, head.keys - 1);
      const Span keys = {from, Least(from + kLanes, head.keys)};
      LayOutKeys(keys, first);
      LayOutValues(keys, first);
    }
  }

  void Score(Span queries, Span keys, float* scores) const {
    const Attention& job = head_.job;
    const int64_t stride = job.query.position_stride;
    const ScaledCells cells(
        {head_.query + queries.begin * stride, stride, queries.size(), job.key_width});
    cells.Write(rows_.words(), key_lines_);
    MultiplyAll<DotInt16>({.left = rows_.words(),
                           .left_stride = key_lines_,
                           .right = keys_.words() + keys.begin * key_lines_,
                           .panel_stride = key_lines_ * kLineWidth,
                           .lines = DivideUp(job.key_width, 2),
                           .sums = reinterpret_cast<Word*>(scores),
                           .sums_stride = head_.scores_stride},
                          queries.size(), DivideUp(keys.size(), kLineWidth));
    const float* const key_steps = key_steps_.floats() + keys.begin;
    const int64_t count = RoundUp(keys.size(), kLineWidth);
    const int64_t scores_stride = head_.scores_stride;
    for (int64_t i = 0; i < queries.size(); ++i, scores += scores_stride) {
      const Floats step = Splat(cells.steps()[i]);
      for (int64_t key = 0; key < count; key += kLanes)
        Store(scores + key, AsFloats(scores + key) * (Load(key_steps + key) * step));
    }
  }

  void Mix(const float* weights, int64_t queries, Span keys, float* mixed, bool adds) const {
    float steps[ScaledCells::kMost];
    for (int64_t first = 0; first < queries; first += kLanes)
      Store(steps + first, RoundWeights(weights, first, queries - first, keys));
    const int64_t width = head_.mixed_stride;
    MultiplyAll<DotInt16>({.left = rows_.words(),
                           .left_stride = kWeightsStride,
                           .right = values_.words() + keys.begin / 2 * kLineWidth,
                           .panel_stride = head_.scores_stride / 2 * kLineWidth,
                           .lines = DivideUp(keys.size(), 2),
                           .sums = sums_.words(),
                           .sums_stride = width},
                          queries, width / kLineWidth);
    const Word* const sums = sums_.words();
    for (int64_t query = 0; query < queries; ++query) {
      const Floats step = Splat(steps[query]);
      for (int64_t i = query * width; i < (query + 1) * width; i += kLanes)
        Store(mixed + i, Fma(AsFloats(sums + i), step, adds ? Load(mixed + i) : Floats{}));
    }
  }

 private:
  static_assert(kQueriesAtOnce <= ScaledCells::kMost && kQueriesAtOnce >= kLanes);
  static constexpr int64_t kWeightsStride = kKeysAtOnce / 2 + kLineWidth;

  static Floats AsFloats(const void* integers) {
    return __builtin_convertvector(Load<Ints>(integers), Floats);
  }

  // These two put up to kLanes `keys` in the places from `first` on.
  void LayOutKeys(Span keys, int64_t first) const {
    const Attention& job = head_.job;
    const int64_t stride = job.key.position_stride;
    const ScaledCells cells(
        {head_.key + keys.begin * stride, stride, keys.size(), job.key_width, head_.origin});
    Store(key_steps_.floats() + first, Load(cells.steps()) * job.scale);
    const int64_t lines = key_lines_;
    const float* const rows = rows_.floats();
    cells.Write(rows_.words(), lines);
    float* const panel =
        keys_.floats() + first / kLineWidth * lines * kLineWidth + first % kLineWidth;
    for (int64_t line = 0; 2 * line < job.key_width; line += kLanes) {
      LayOutSquare(panel + line * kLineWidth,
                   [&](int i) { return Load(rows + Least(i, keys.size() - 1) * lines + line); });
    }
  }

  // A word holds one number of each of two keys.
  void LayOutValues(Span keys, int64_t first) const {
    const int64_t stride = head_.job.value.position_stride;
    const int64_t width = head_.job.value_width;
    const ScaledCells cells({head_.value + keys.begin * stride, stride, keys.size(), width});
    Store(value_steps_.floats() + first, Load(cells.steps()));
    const int64_t panel_stride = head_.scores_stride / 2 * kLineWidth;
    for (int64_t column = 0; column < head_.mixed_stride; column += kLanes) {
      Word* to = values_.words() + column / kLineWidth * panel_stride + first / 2 * kLineWidth +
                 column % kLineWidth;
      for (int64_t key = 0; key < keys.size(); key += 2, to += kLineWidth) {
        const Words next = cells.Rounded(Least(key + 1, keys.size() - 1), column, width - column);
        Store(to, (cells.Rounded(key, column, width - column) & 0xffff) | next << 16);
      }
    }
  }

  // Those of up to kLanes queries from the `first` on, into `rows_`, with the values' steps folded
  // in. It returns each query's step. Past `keys`, the weights are 0 to a whole line.
  Floats RoundWeights(const float* weights, int64_t first, int64_t queries, Span keys) const {
    const int64_t count = RoundUp(keys.size(), kLineWidth);
    const int64_t stride = head_.scores_stride;
    const float* const value_steps = value_steps_.floats() + keys.begin;
    const auto at = [&](int64_t query, int64_t key) __attribute__((always_inline)) {
      return Load(weights + (first + query) * stride + key) * Load(value_steps + key);
    };
    Word* const rows = rows_.words();
    const Floats sums = ReduceEach<Add>(queries, [&](int64_t query) {
      return PartialSums(count, [&](int64_t key, int64_t /*lanes*/) { return at(query, key); });
    });
    const Floats factors = ScaledCells::kNorm / Max(sums, Splat(0x1p-100F));
    const Floats rounded_sums = ReduceEach<Add>(queries, [&](int64_t query) {
      const Floats factor = Splat(factors[query]);
      Floats sum = {};
      const auto rounded = [&](int64_t key) __attribute__((always_inline)) {
        const Floats x = Fma(at(query, key), factor, Splat(kRounder));
        sum += x - kRounder;
        return BitCast<Words>(x);
      };
      Word* const to = rows + (first + query) * kWeightsStride;
      int64_t key = 0;
      for (; key + kLanes < count; key += 2 * kLanes)
        Store(to + key / 2, LowHalves(rounded(key), rounded(key + kLanes)));
      if (key < count) Store(to + key / 2, LowHalves(rounded(key), Words{}));
      return sum;
    });
    // Like weights all round the same way, which this takes back.
    return sums / Max(rounded_sums, Splat(1));
  }

  const Head& head_;
  const int64_t key_lines_;
  const Scratch keys_;    // [keys / kLineWidth, key_lines_, kLineWidth]
  const Scratch values_;  // [value_width / kLineWidth, keys / 2, kLineWidth]
  const Scratch key_steps_;
  const Scratch value_steps_;
  const Scratch rows_;  // Some queries, keys or weights, as a tile's left factor.
  const Scratch sums_;  // [kQueriesAtOnce, value_width]
};

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_INT16_PRODUCTS_H_
