// Attention's two products in float32. A head's keys and values are laid out as panels, so that
// both run on the linear layers' tile.
#ifndef LENGTHWISE_CORE_KERNELS_FLOAT_PRODUCTS_H_
#define LENGTHWISE_CORE_KERNELS_FLOAT_PRODUCTS_H_

#include <cstdint>

#include "core/kernels/head.h"
#include "core/kernels/kernels.h"
#include "core/kernels/panels.h"
#include "core/kernels/scratch.h"
#include "core/kernels/span.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

class FloatProducts {
 public:
  explicit FloatProducts(const Head& head)
      : head_(head),
        key_lines_(RoundUp(head.job.key_width, kLineWidth)),
        keys_(head.scores_stride * key_lines_),
        values_(head.keys * head.mixed_stride),
        block_(kQueriesAtOnce * head.mixed_stride) {
    LayOutKeys();
    LayOutValues();
  }

  // Writes whole lines of scaled scores. The keys start on a line.
  void Score(Span queries, Span keys, float* scores) const {
    const int64_t stride = head_.job.query.position_stride;
    MultiplyAll({.left = AsWords(head_.query + queries.begin * stride),
                 .left_stride = stride,
                 .right = keys_.words() + keys.begin * key_lines_,
                 .panel_stride = key_lines_ * kLineWidth,
                 .lines = head_.job.key_width,
                 .sums = reinterpret_cast<Word*>(scores),
                 .sums_stride = head_.scores_stride},
                queries.size(), DivideUp(keys.size(), kLineWidth));
  }

  // Sums the values of up to kKeysAtOnce keys by their `weights`, into `mixed` or on top of it.
  void Mix(const float* weights, int64_t queries, Span keys, float* mixed, bool adds) const {
    MultiplyAll({.left = AsWords(weights),
                 .left_stride = head_.scores_stride,
                 .right = values_.words() + keys.begin * kLineWidth,
                 .panel_stride = head_.keys * kLineWidth,
                 .lines = keys.size(),
                 .sums = adds ? block_.words() : reinterpret_cast<Word*>(mixed),
                 .sums_stride = head_.mixed_stride},
                queries, head_.mixed_stride / kLineWidth);
    for (int64_t i = 0; adds && i < queries * head_.mixed_stride; i += kLanes)
      Store(mixed + i, Load(mixed + i) + Load(block_.floats() + i));
  }

 private:
  void LayOutKeys() const {
    const Head head = head_;
    const int64_t width = head.job.key_width;
    const int64_t stride = head.job.key.position_stride;
    const float scale = head.job.scale;
    for (int64_t first = 0; first < head.scores_stride; first += kLanes) {
      float* const panel =
          keys_.floats() + first / kLineWidth * key_lines_ * kLineWidth + first % kLineWidth;
      for (int64_t line = 0; line < width; line += kLanes) {
        const Floats origin = head.origin ? LoadUpTo(head.origin + line, width - line) : Floats{};
        LayOutSquare(panel + line * kLineWidth, [&](int i) {
          const float* const key = head.key + Least(first + i, head.keys - 1) * stride;
          return (LoadUpTo(key + line, width - line) - origin) * scale;
        });
      }
    }
  }

  void LayOutValues() const {
    const int64_t keys = head_.keys;
    const int64_t stride = head_.job.value.position_stride;
    const int64_t width = head_.job.value_width;
    for (int64_t key = 0; key < keys; ++key) {
      const float* const from = head_.value + key * stride;
      float* const to = values_.floats() + key * kLineWidth;
      for (int64_t panel = 0; panel * kLineWidth < width; ++panel) {
        for (int64_t lane = 0; lane < kLineWidth; lane += kLanes) {
          const int64_t column = panel * kLineWidth + lane;
          Store(to + panel * keys * kLineWidth + lane, LoadUpTo(from + column, width - column));
        }
      }
    }
  }

  const Head& head_;
  const int64_t key_lines_;
  const Scratch keys_;    // [keys / kLineWidth, key_lines_, kLineWidth]
  const Scratch values_;  // [value_width / kLineWidth, keys, kLineWidth]
  const Scratch block_;   // [kQueriesAtOnce, value_width]
};

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_FLOAT_PRODUCTS_H_
