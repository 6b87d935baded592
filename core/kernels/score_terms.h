// What attention adds to the scores of one head of one row: its mask, or its relative terms.
#ifndef LENGTHWISE_CORE_KERNELS_SCORE_TERMS_H_
#define LENGTHWISE_CORE_KERNELS_SCORE_TERMS_H_

#include <cstdint>

#include "core/kernels/head.h"
#include "core/kernels/kernels.h"
#include "core/kernels/panels.h"
#include "core/kernels/scratch.h"
#include "core/kernels/span.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// It holds Scratch, and so must be a local variable or part of one.
//
// A line of 16 cells meets n others at n + 15 distances. So it is multiplied by that part of a
// table, and each cell then reads its products from one place further left than the cell before.
class ScoreTerms {
 public:
  explicit ScoreTerms(const Head& head)
      : job_(head.job),
        head_(head),
        has_vectors_(job_.query_vectors.data != nullptr || job_.key_vectors.data != nullptr),
        stride_(head.scores_stride),
        products_stride_(stride_ + kLineWidth),
        bias_(job_.bias.data ? 2 * stride_ : 0),
        sums_(has_vectors_ ? Least(kRelativeQueriesAtOnce, stride_) * stride_ : 0),
        products_(has_vectors_ ? kLineWidth * products_stride_ : 0) {
    if (job_.bias.data == nullptr) return;
    const int64_t reach = job_.bias.reach;
    const float* const own = job_.bias.data + head.number * job_.bias.head_stride + reach;
    for (int64_t i = 0; i < 2 * stride_; ++i)
      bias_.floats()[i] = own[Clamp(i - stride_, -reach, reach)];
  }

  // Makes `Of` right for these keys, and for up to kRelativeQueriesAtOnce queries. Both start on a
  // line.
  void Prepare(Span queries, Span keys) {
    if (!has_vectors_) return;
    first_query_ = queries.begin;
    keys.end = RoundUp(keys.end, kLineWidth);
    for (int64_t query = queries.begin; query < queries.end; query += kLineWidth)
      StartSums({query, Least(query + kLineWidth, queries.end)}, keys);
    if (job_.key_vectors.data == nullptr) return;
    for (int64_t key = keys.begin; key < keys.end; key += kLineWidth)
      AddKeysPart({key, Least(key + kLineWidth, head_.keys)}, queries);
  }

  // A term for each of the head's keys, or null if nothing is added.
  const float* Of(int64_t query) const {
    if (has_vectors_) return SumsOf(query);
    return head_.mask ? head_.mask + query * job_.mask.position_stride : BiasOf(query);
  }

 private:
  const float* BiasOf(int64_t query) const {
    return job_.bias.data ? bias_.floats() + stride_ - query : nullptr;
  }

  float* SumsOf(int64_t query) const { return sums_.floats() + (query - first_query_) * stride_; }

  // Of the `cell`th of those that were multiplied last, from the first of the others on.
  const float* ProductsOf(int64_t cell) const {
    return products_.floats() + cell * products_stride_ + kLineWidth - 1 - cell;
  }

  // With the bias and the queries' part.
  void StartSums(Span queries, Span keys) const {
    const bool multiplies = job_.query_vectors.data != nullptr;
    if (multiplies)
      Multiply(job_.query_vectors, head_.query, job_.query.position_stride, queries, keys);
    for (int64_t query = queries.begin; query < queries.end; ++query) {
      const float* const products = ProductsOf(query - queries.begin);
      const float* const bias = BiasOf(query);
      float* const sums = SumsOf(query);
      for (int64_t key = keys.begin; key < keys.end; key += kLanes) {
        const Floats product = multiplies ? Load(products + (key - keys.begin)) : Floats{};
        Store(sums + key, bias ? product + Load(bias + key) : product);
      }
    }
  }

  void AddKeysPart(Span keys, Span queries) const {
    Multiply(job_.key_vectors, head_.key, job_.key.position_stride, keys, queries);
    for (int64_t key = 0; key < keys.size(); key += kLanes) {
      for (int64_t query = 0; query < queries.size(); query += kLanes) {
        Floats square[kLanes];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i)
          square[i] = Load(ProductsOf(Least(key + i, keys.size() - 1)) + query);
        Transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) {
          float* const sum = SumsOf(queries.begin + query + i) + keys.begin + key;
          if (query + i < queries.size()) Store(sum, Load(sum) + square[i]);
        }
      }
    }
  }

  // Up to a line of `cells`, by the vectors for their distances to `others`.
  void Multiply(const RelativeVectors& table, const float* data, int64_t stride, Span cells,
                Span others) const {
    const int64_t panel_stride = job_.key_width * kLineWidth;
    const int64_t wanted = DivideUp(others.size(), kLineWidth) + 1;
    const int64_t first = table.panels / 2 - 1 + (others.begin - cells.begin) / kLineWidth;
    const int64_t begin = Clamp(first, 0, table.panels - 1);
    const int64_t count = Clamp(first + wanted, begin + 1, table.panels) - begin;
    const int64_t slot = Clamp(begin - first, 0, wanted - 1);
    MultiplyAll(
        {.left = AsWords(data + cells.begin * stride),
         .left_stride = stride,
         .right = AsWords(table.data + head_.number * table.head_stride + begin * panel_stride),
         .panel_stride = panel_stride,
         .lines = job_.key_width,
         .sums = products_.words() + slot * kLineWidth,
         .sums_stride = products_stride_},
        cells.size(), count);
    if (count < wanted) Extend(cells.size(), {slot, slot + count}, wanted);
  }

  // Repeats the ends of the `known` lines of products, for the distances past the table's.
  void Extend(int64_t cells, Span known, int64_t lines) const {
    for (int64_t cell = 0; cell < cells; ++cell) {
      float* const products = products_.floats() + cell * products_stride_;
      const Floats before = Splat(products[known.begin * kLineWidth]);
      const Floats after = Splat(products[known.end * kLineWidth - 1]);
      for (int64_t i = 0; i < known.begin * kLineWidth; i += kLanes) Store(products + i, before);
      for (int64_t i = known.end * kLineWidth; i < lines * kLineWidth; i += kLanes)
        Store(products + i, after);
    }
  }

  const Attention& job_;
  const Head& head_;
  const bool has_vectors_;
  const int64_t stride_;
  const int64_t products_stride_;
  const Scratch bias_;      // For each distance from -stride_ on.
  const Scratch sums_;      // [kRelativeQueriesAtOnce, stride_]
  const Scratch products_;  // [kLineWidth, products_stride_]
  int64_t first_query_ = 0;
};

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_SCORE_TERMS_H_
