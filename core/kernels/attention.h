// Attention, one head of one row at a time. Its keys and values are laid out as panels, so that
// both products run on the linear layers' tile, and only a few queries' scores exist at once.
#ifndef LENGTHWISE_CORE_KERNELS_ATTENTION_H_
#define LENGTHWISE_CORE_KERNELS_ATTENTION_H_

#include <cfloat>
#include <cstdint>

#include "core/kernels/functions.h"
#include "core/kernels/kernels.h"
#include "core/kernels/panels.h"
#include "core/kernels/score_terms.h"
#include "core/kernels/scratch.h"
#include "core/kernels/sharing.h"
#include "core/kernels/span.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

class Head {
 public:
  static constexpr int64_t kQueriesAtOnce = 24;

  // One thread's working memory.
  struct Memory {
    float* keys;    // [keys / kLineWidth, key_width, kLineWidth]
    float* values;  // [value_width / kLineWidth, keys, kLineWidth]
    float* scores;  // [kQueriesAtOnce, keys]
    float* mixed;   // [kQueriesAtOnce, value_width]
    float* block;   // The same.
  };

  Head(const Attention& job, int64_t row, int64_t head, Memory memory)
      : job_(job),
        memory_(memory),
        queries_(job.offsets ? job.offsets[row + 1] - job.offsets[row] : job.queries),
        keys_(job.offsets ? queries_ : job.keys),
        key_lines_(RoundUp(job.key_width, kLineWidth)),
        scores_stride_(RoundUp(keys_, kLineWidth)),
        mixed_stride_(RoundUp(job.value_width, kLineWidth)),
        query_(Find(job.query, row, head)),
        key_(Find(job.key, row, head / job.heads_per_key)),
        value_(Find(job.value, row, head / job.heads_per_key)),
        output_(Find(job.output, row, head)),
        terms_(job, {head, query_, key_, Find(job.mask, row, head), keys_}) {}

  void Attend() {
    LayOutKeys();
    LayOutValues();
    for (int64_t first = 0; first < queries_; first += kQueriesAtOnce) {
      if (first % ScoreTerms::kQueriesAtOnce == 0) {
        const Span queries = {first, Least(first + ScoreTerms::kQueriesAtOnce, queries_)};
        terms_.Prepare(queries, SeenBy(queries));
      }
      Attend({first, Least(first + kQueriesAtOnce, queries_)});
    }
  }

 private:
  static_assert(ScoreTerms::kQueriesAtOnce % kQueriesAtOnce == 0);
  static constexpr float kHidden = -kInfinity;

  template <typename T>
  T* Find(const Heads<T>& heads, int64_t row, int64_t head) const {
    if (heads.data == nullptr) return nullptr;  // There is no mask, or the tensor is empty.
    return heads.data + head * heads.head_stride +
           (job_.offsets ? job_.offsets[row] * heads.position_stride : row * heads.row_stride);
  }

  // Softmax ignores what all keys share, so training lets that part drift until float32 cannot
  // tell the scores apart. Subtracting the first key takes it out, at the price of half a bit where
  // there was none. Packed rows go without, as they do in CUDA's flash attention.
  void LayOutKeys() const {
    const int64_t width = job_.key_width;
    const int64_t stride = job_.key.position_stride;
    const float scale = job_.scale;
    for (int64_t first = 0; first < scores_stride_; first += kLanes) {
      float* const panel =
          memory_.keys + first / kLineWidth * key_lines_ * kLineWidth + first % kLineWidth;
      for (int64_t line = 0; line < width; line += kLanes) {
        const Floats origin = job_.offsets ? Floats{} : LoadUpTo(key_ + line, width - line);
        Floats square[kLanes];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) {
          const float* const key = key_ + Least(first + i, keys_ - 1) * stride;
          square[i] = (LoadUpTo(key + line, width - line) - origin) * scale;
        }
        Transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) Store(panel + (line + i) * kLineWidth, square[i]);
      }
    }
  }

  void LayOutValues() const {
    const int64_t keys = keys_;
    const int64_t stride = job_.value.position_stride;
    const int64_t width = job_.value_width;
    for (int64_t key = 0; key < keys; ++key) {
      const float* const from = value_ + key * stride;
      float* const to = memory_.values + key * kLineWidth;
      for (int64_t panel = 0; panel * kLineWidth < width; ++panel) {
        for (int64_t lane = 0; lane < kLineWidth; lane += kLanes) {
          const int64_t column = panel * kLineWidth + lane;
          Store(to + panel * keys * kLineWidth + lane, LoadUpTo(from + column, width - column));
        }
      }
    }
  }

  // The keys that a query sees.
  Span Visible(int64_t query) const {
    const int64_t end = Least(query + job_.after + 1, keys_);
    return {Clamp(query - job_.before, 0, end), end};
  }

  // The keys that any of them sees, from the start of a line.
  Span SeenBy(Span queries) const {
    return {Visible(queries.begin).begin / kLineWidth * kLineWidth, Visible(queries.end - 1).end};
  }

  // Scores count from the key `first`.
  void Attend(Span queries) const {
    const int64_t first = SeenBy(queries).begin;
    const int64_t keys = SeenBy(queries).size();
    MultiplyAll({.left = AsWords(query_ + queries.begin * job_.query.position_stride),
                 .left_stride = job_.query.position_stride,
                 .right = AsWords(memory_.keys + first * key_lines_),
                 .panel_stride = key_lines_ * kLineWidth,
                 .lines = job_.key_width,
                 .sums = reinterpret_cast<Word*>(memory_.scores),
                 .sums_stride = scores_stride_},
                queries.size(), DivideUp(keys, kLineWidth));
    // Each step has a loop of its own, so that the processor overlaps the queries.
    float largest[kQueriesAtOnce];
    float totals[kQueriesAtOnce];
    for (int64_t i = 0; i < queries.size(); ++i)
      largest[i] = Mask(memory_.scores + i * scores_stride_, queries.begin + i, first, keys);
    for (int64_t i = 0; i < queries.size(); ++i)
      totals[i] = Exponentiate(memory_.scores + i * scores_stride_, keys, largest[i]);
    Mix(queries.size(), first, keys);
    const int64_t width = job_.value_width;
    for (int64_t i = 0; i < queries.size(); ++i) {
      const float* const from = memory_.mixed + i * mixed_stride_;
      float* const to = output_ + (queries.begin + i) * job_.output.position_stride;
      const float share = totals[i] == 0 ? 0 : 1 / totals[i];
      ForEachVector(width, [&](int64_t column, int64_t count) {
        StoreUpTo(to + column, Load(from + column) * share, count);
      });
    }
  }

  // Adds the mask, hides what the query may not see up to a whole line past `keys`, and returns the
  // largest score.
  float Mask(float* scores, int64_t query, int64_t first, int64_t keys) const {
    const int64_t visible = Visible(query).end - first;
    const float* const terms = terms_.Of(query);
    const float* const mask = terms ? terms + first : nullptr;
    const int64_t hidden = Visible(query).begin - first;
    for (int64_t key = 0; key < hidden; ++key) scores[key] = kHidden;
    Floats largest = Splat(-FLT_MAX);
    int64_t key = 0;
    for (; mask == nullptr && key + 2 * kLanes <= visible; key += 2 * kLanes)
      largest = Max(Max(Load(scores + key), Load(scores + key + kLanes)), largest);
    for (; key < RoundUp(keys, kLineWidth); key += kLanes) {
      Floats score = Load(scores + key);
      if (mask) score += LoadUpTo(mask + key, visible - key);
      score = KeepFirst(score, visible - key, kHidden);
      Store(scores + key, score);
      largest = Max(score, largest);
    }
    return Reduce<Max>(largest)[0];
  }

  // Turns scores into weights, and returns their sum.
  static float Exponentiate(float* scores, int64_t keys, float largest) {
    return Sum(RoundUp(keys, kLineWidth), [&](int64_t key, int64_t /*count*/) {
      const Floats weight = Decay((Load(scores + key) - largest) * kLog2E);
      Store(scores + key, weight);
      return weight;
    })[0];
  }

  // Sums the values by their weights, a block of keys at a time. In one long sum of like terms, as
  // of silent frames, every step rounds the same way and the error grows with the row's length.
  void Mix(int64_t queries, int64_t first, int64_t keys) const {
    constexpr int64_t kKeysAtOnce = 256;
    const auto sum_block = [&](int64_t key, float* sums) {
      MultiplyAll({.left = AsWords(memory_.scores + key),
                   .left_stride = scores_stride_,
                   .right = AsWords(memory_.values + (first + key) * kLineWidth),
                   .panel_stride = keys_ * kLineWidth,
                   .lines = Least(kKeysAtOnce, keys - key),
                   .sums = reinterpret_cast<Word*>(sums),
                   .sums_stride = mixed_stride_},
                  queries, mixed_stride_ / kLineWidth);
    };
    sum_block(0, memory_.mixed);
    for (int64_t key = kKeysAtOnce; key < keys; key += kKeysAtOnce) {
      sum_block(key, memory_.block);
      for (int64_t i = 0; i < queries * mixed_stride_; i += kLanes)
        Store(memory_.mixed + i, Load(memory_.mixed + i) + Load(memory_.block + i));
    }
  }

  const Attention& job_;
  const Memory memory_;
  const int64_t queries_;
  const int64_t keys_;
  const int64_t key_lines_;
  const int64_t scores_stride_;
  const int64_t mixed_stride_;
  const float* const query_;
  const float* const key_;
  const float* const value_;
  float* const output_;
  ScoreTerms terms_;
};

inline void Attend(const Attention& job, Threads threads) {
  const int64_t length = RoundUp(job.keys, kLineWidth);
  const int64_t key_width = RoundUp(job.key_width, kLineWidth);
  const int64_t value_width = RoundUp(job.value_width, kLineWidth);
  const int64_t products =
      1 + (job.query_vectors.data != nullptr ? 1 : 0) + (job.key_vectors.data != nullptr ? 1 : 0);
  // Laying a head out takes about as long as 16 queries, and a score's softmax as 32 products.
  const double work = 1.0 * job.rows * job.heads * (job.queries + 16) * length *
                      (products * key_width + value_width + 32);
  Share(WorthUsing(threads, work), job.rows * job.heads, [&](int64_t task) {
    const Scratch keys(length * key_width);
    const Scratch values(length * value_width);
    const Scratch scores(Head::kQueriesAtOnce * length);
    const Scratch mixed(Head::kQueriesAtOnce * value_width);
    const Scratch block(Head::kQueriesAtOnce * value_width);
    const Head::Memory memory = {keys.floats(), values.floats(), scores.floats(), mixed.floats(),
                                 block.floats()};
    Head(job, task / job.heads, task % job.heads, memory).Attend();
  });
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_ATTENTION_H_
