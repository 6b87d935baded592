// Attention, one head of one row at a time, and of that a few queries at a time.
#ifndef LENGTHWISE_CORE_KERNELS_ATTENTION_H_
#define LENGTHWISE_CORE_KERNELS_ATTENTION_H_

#include <cfloat>
#include <cstdint>

#include "core/kernels/bundle.h"
#include "core/kernels/float_products.h"
#include "core/kernels/functions.h"
#include "core/kernels/head.h"
#include "core/kernels/int16_products.h"
#include "core/kernels/kernels.h"
#include "core/kernels/score_terms.h"
#include "core/kernels/scratch.h"
#include "core/kernels/sharing.h"
#include "core/kernels/span.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

template <typename Products>
class HeadAttention {
 public:
  // The `next` head's cells are fetched meanwhile.
  HeadAttention(const Head& head, const Head& next)
      : head_(head),
        next_(next),
        products_(head),
        terms_(head),
        scores_(kQueriesAtOnce * head.scores_stride),
        mixed_(kQueriesAtOnce * head.mixed_stride) {}

  void Run() {
    for (int64_t first = 0; first < head_.queries; first += kQueriesAtOnce) {
      if (first % kRelativeQueriesAtOnce == 0) {
        const Span queries = {first, Least(first + kRelativeQueriesAtOnce, head_.queries)};
        terms_.Prepare(queries, SeenBy(queries));
      }
      Attend({first, Least(first + kQueriesAtOnce, head_.queries)});
    }
  }

 private:
  static_assert(kRelativeQueriesAtOnce % kQueriesAtOnce == 0);
  static constexpr float kHidden = -kInfinity;

  // The keys that a query sees.
  Span Visible(int64_t query) const {
    const int64_t end = Least(query + head_.job.after + 1, head_.keys);
    return {Clamp(query - head_.job.before, 0, end), end};
  }

  // The keys that any of them sees, from the start of a line.
  Span SeenBy(Span queries) const {
    return {Visible(queries.begin).begin / kLineWidth * kLineWidth, Visible(queries.end - 1).end};
  }

  void Attend(Span queries) const {
    const Span keys = SeenBy(queries);
    const int64_t count = queries.size();
    const int64_t stride = head_.scores_stride;
    float* const scores = scores_.floats();
    products_.Score(queries, keys, scores);
    float shares[2 * kLineWidth];
    for (int64_t first = 0; first < count; first += kLanes) {
      const Span some = {queries.begin + first, Least(queries.begin + first + kLanes, queries.end)};
      const Floats totals = Weigh(scores + first * stride, some, keys);
      Store(shares + first, totals == 0 ? Floats{} : 1 / totals);
    }
    for (int64_t key = 0; key == 0 || key < keys.size(); key += kKeysAtOnce) {
      const Span block = {keys.begin + key, Least(keys.begin + key + kKeysAtOnce, keys.end)};
      products_.Mix(scores + key, count, block, mixed_.floats(), /*adds=*/key > 0);
    }
    Write(queries, shares);
  }

  // Adds the mask, hides what the query may not see up to a whole line past `keys`, and returns
  // each lane's largest score.
  Floats Mask(float* scores, int64_t query, Span keys) const {
    const int64_t visible = Visible(query).end - keys.begin;
    const float* const terms = terms_.Of(query);
    const float* const mask = terms ? terms + keys.begin : nullptr;
    const int64_t hidden = Visible(query).begin - keys.begin;
    for (int64_t key = 0; key < hidden; ++key) scores[key] = kHidden;
    Floats largest = Splat(-FLT_MAX);
    int64_t key = 0;
    for (; mask == nullptr && key + 2 * kLanes <= visible; key += 2 * kLanes)
      largest = Max(Max(Load(scores + key), Load(scores + key + kLanes)), largest);
    for (; key < RoundUp(keys.size(), kLineWidth); key += kLanes) {
      Floats score = Load(scores + key);
      if (mask) score += LoadUpTo(mask + key, visible - key);
      score = KeepFirst(score, visible - key, kHidden);
      Store(scores + key, score);
      largest = Max(score, largest);
    }
    return largest;
  }

  // Turns the scores of up to kLanes queries into weights, and returns each one's sum.
  [[gnu::flatten]] Floats Weigh(float* scores, Span queries, Span keys) const {
    const int64_t count = queries.size();
    const int64_t stride = head_.scores_stride;
    const Floats largest = ReduceEach<Max>(
        count, [&](int64_t i) { return Mask(scores + i * stride, queries.begin + i, keys); });
    Floats sums[kLanes];
    for (int64_t first = 0; first < count; first += kBundled) {
      next_.Prefetch({queries.begin + first, queries.begin + first + kBundled});
      // A bundle that is not full repeats its last query.
      float* rows[kBundled];
      const Bundle tops = BundleOf([&](int i) {
        rows[i] = scores + Least(first + i, count - 1) * stride;
        return Splat(largest[Least(first + i, count - 1)]);
      });
      const Bundle some =
          PartialSums(RoundUp(keys.size(), kLineWidth), [&](int64_t key, int64_t /*count*/) {
            const Bundle weights = Decay(
                BundleOf([&](int i) { return (Load(rows[i] + key) - tops.parts[i]) * kLog2E; }));
            Unrolled<kBundled>([&](int i) { Store(rows[i] + key, weights.parts[i]); });
            return weights;
          });
      Store(sums + first, some);
    }
    return ReduceEach<Add>(count, [&](int64_t i) { return sums[i]; });
  }

  void Write(Span queries, const float* shares) const {
    const int64_t width = head_.job.value_width;
    const int64_t stride = head_.job.output.position_stride;
    for (int64_t i = 0; i < queries.size(); ++i) {
      const float* const from = mixed_.floats() + i * head_.mixed_stride;
      float* const to = head_.output + (queries.begin + i) * stride;
      const Floats share = Splat(shares[i]);
      ForEachVector(width, [&](int64_t column, int64_t count) {
        StoreUpTo(to + column, Load(from + column) * share, count);
      });
    }
  }

  const Head& head_;
  const Head& next_;
  const Products products_;
  ScoreTerms terms_;
  const Scratch scores_;  // [kQueriesAtOnce, keys], from the first key that one of them sees.
  const Scratch mixed_;   // [kQueriesAtOnce, value_width]
};

inline void Attend(const Attention& job, Threads threads) {
  const int64_t products =
      1 + (job.query_vectors.data != nullptr ? 1 : 0) + (job.key_vectors.data != nullptr ? 1 : 0);
  // Laying a head out takes about as long as 16 queries, and a score's softmax as 32 products.
  const double work = 1.0 * job.rows * job.heads * (job.queries + 16) *
                      RoundUp(job.keys, kLineWidth) *
                      (products * job.key_width + job.value_width + 32);
  Share(WorthUsing(threads, work), job.rows * job.heads, [&](int64_t task) {
    const Head head(job, task / job.heads, task % job.heads);
    const int64_t later = Least(task + 1, job.rows * job.heads - 1);
    const Head next(job, later / job.heads, later % job.heads);
    if (job.uses_int16) return HeadAttention<Int16Products>(head, next).Run();
    HeadAttention<FloatProducts>(head, next).Run();
  });
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_ATTENTION_H_
