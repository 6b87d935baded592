// Layer and RMS normalization, alone or at the end of a product.
#ifndef LENGTHWISE_CORE_KERNELS_NORMALIZATION_H_
#define LENGTHWISE_CORE_KERNELS_NORMALIZATION_H_

#include <cstdint>

#include "core/kernels/kernels.h"
#include "core/kernels/sharing.h"
#include "core/kernels/span.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// `to` may be `from`.
struct NormRows {
  const float* from;
  int64_t from_stride;
  float* to;
  int64_t to_stride;
  int64_t count;
  int64_t width;
};

// As many as share the steps of a sum, and stay in the first-level cache.
inline int64_t NormRowsAtOnce(int64_t width) { return Clamp(2048 / Most(width, 1), 4, kLanes); }

// Takes a few rows through each step together, so that the processor overlaps their sums.
inline void NormalizeRows(const Norm norm, const NormRows rows) {
  const int64_t width = rows.width;
  const int64_t at_once = NormRowsAtOnce(width);
  const float share = 1.0F / static_cast<float>(width);
  for (int64_t first = 0; first < rows.count; first += at_once) {
    const int64_t taken = Least(rows.count - first, at_once);
    const auto average = [&](const auto& term) __attribute__((always_inline)) {
      return share * ReduceEach<Add>(taken, [&](int64_t r) {
               const float* const row = rows.from + (first + r) * rows.from_stride;
               return PartialSums(
                   width, [&](int64_t i, int64_t n) { return term(r, LoadUpTo(row + i, n), n); });
             });
    };
    float means[kLanes] = {};
    float scales[kLanes];
    if (norm.centres)
      Store(means, average([](int64_t /*r*/, Floats x, int64_t /*n*/) { return x; }));
    const Floats variances = average([&](int64_t r, Floats x, int64_t n) {
      const Floats centred = KeepFirst(x - means[r], n, 0);
      return centred * centred;
    });
    Store(scales, 1.0F / Sqrt(variances + norm.epsilon));
    for (int64_t r = 0; r < taken; ++r) {
      const float* const from = rows.from + (first + r) * rows.from_stride;
      float* const to = rows.to + (first + r) * rows.to_stride;
      const float mean = means[r];
      const float scale = scales[r];
      ForEachVector(width, [&](int64_t i, int64_t n) {
        const Floats weight = norm.weight ? LoadUpTo(norm.weight + i, n) : Splat(1);
        const Floats bias = norm.bias ? LoadUpTo(norm.bias + i, n) : Floats{};
        StoreUpTo(to + i, Fma((LoadUpTo(from + i, n) - mean) * scale, weight, bias), n);
      });
    }
  }
}

// Calls `normalize(span)` for parts of the rows, on as many threads as that is worth.
template <typename Visit>
void ShareNormalizing(Threads threads, int64_t rows, int64_t width, const Visit& normalize) {
  constexpr double kWorkPerFloat = 8;
  threads = WorthUsing(threads, kWorkPerFloat * rows * width);
  const int64_t parts = Least(threads.count, rows);
  Share(threads, parts, [&](int64_t part) { normalize(PartOf({0, rows}, part, parts)); });
}

inline void Normalize(const Normalization& job, Threads threads) {
  const int64_t width = job.width;
  ShareNormalizing(threads, job.rows, width, [&](Span part) {
    for (int64_t first = part.begin; first < part.end; first += NormRowsAtOnce(width)) {
      NormRows rows = {.from = job.input + first * job.input_stride,
                       .from_stride = job.input_stride,
                       .to = job.output + first * width,
                       .to_stride = width,
                       .count = Least(NormRowsAtOnce(width), part.end - first),
                       .width = width};
      if (job.residual != nullptr) {
        for (int64_t r = 0; r < rows.count; ++r) {
          const float* const from = rows.from + r * rows.from_stride;
          const float* const residual = job.residual + (first + r) * width;
          float* const to = rows.to + r * width;
          ForEachVector(width, [&](int64_t i, int64_t n) {
            StoreUpTo(to + i, LoadUpTo(from + i, n) + LoadUpTo(residual + i, n), n);
          });
        }
        rows.from = rows.to;
        rows.from_stride = width;
      }
      NormalizeRows(job.norm, rows);
    }
  });
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_NORMALIZATION_H_
