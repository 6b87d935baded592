// One head of one row of an attention job.
#ifndef LENGTHWISE_CORE_KERNELS_HEAD_H_
#define LENGTHWISE_CORE_KERNELS_HEAD_H_

#include <cstdint>

#include "core/kernels/kernels.h"
#include "core/kernels/span.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// Only so many queries' scores exist at once.
inline constexpr int64_t kQueriesAtOnce = 24;

// In one long sum of like terms, as of silent frames, every step rounds the same way and the error
// grows with the row's length. So values are summed by their weights in blocks of so many keys.
inline constexpr int64_t kKeysAtOnce = 256;

struct Head {
  Head(const Attention& whole, int64_t row, int64_t head)
      : job(whole),
        number(head),
        queries(job.offsets ? job.offsets[row + 1] - job.offsets[row] : job.queries),
        keys(job.offsets ? queries : job.keys),
        scores_stride(RoundUp(keys, kLineWidth)),
        mixed_stride(RoundUp(job.value_width, kLineWidth)),
        query(Find(job.query, row, head)),
        key(Find(job.key, row, head / job.heads_per_key)),
        value(Find(job.value, row, head / job.heads_per_key)),
        mask(Find(job.mask, row, head)),
        output(Find(job.output, row, head)),
        origin(job.offsets ? nullptr : key) {}

  // A head's cells lie far apart, and the processor does not foresee them.
  [[gnu::always_inline]] void Prefetch(Span cells) const {
    const auto fetch = [&](const float* first, int64_t stride, int64_t count, int64_t width) {
      for (int64_t cell = cells.begin; cell < Least(cells.end, count); ++cell) {
        for (int64_t i = 0; i < width; i += kLineWidth)
          LENGTHWISE_ISA::Prefetch(first + cell * stride + i);
      }
    };
    fetch(query, job.query.position_stride, queries, job.key_width);
    fetch(key, job.key.position_stride, keys, job.key_width);
    fetch(value, job.value.position_stride, keys, job.value_width);
    fetch(output, job.output.position_stride, queries, job.value_width);
  }

  const Attention& job;
  const int64_t number;
  const int64_t queries;
  const int64_t keys;
  const int64_t scores_stride;  // From one query's scores to the next one's,
  const int64_t mixed_stride;   // and likewise for their sums of values.
  const float* const query;
  const float* const key;
  const float* const value;
  const float* const mask;
  float* const output;
  // What is subtracted from every key, or null. Softmax ignores what all keys share, so training
  // lets that part drift until float32 cannot tell the scores apart. Subtracting the first key
  // takes it out, at the price of half a bit where there was none. Packed rows go without, as they
  // do in CUDA's flash attention.
  const float* const origin;

 private:
  template <typename T>
  T* Find(const Heads<T>& heads, int64_t row, int64_t head) const {
    if (heads.data == nullptr) return nullptr;  // There is no mask, or the tensor is empty.
    return heads.data + head * heads.head_stride +
           (job.offsets ? job.offsets[row] * heads.position_stride : row * heads.row_stride);
  }
};

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_HEAD_H_
