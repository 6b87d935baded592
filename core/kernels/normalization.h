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

inline constexpr int64_t kNormRowsAtOnce = 4;

// Takes a few rows through each step together, so that the processor overlaps their sums.
inline void NormalizeRows(const Norm norm, const NormRows rows) {
  const int64_t width = rows.width;
  const float share = 1.0F / static_cast<float>(width);
  for (int64_t first = 0; first < rows.count; first += kNormRowsAtOnce) {
    const int64_t taken = Least(rows.count - first, kNormRowsAtOnce);
    Floats means[kNormRowsAtOnce] = {};
    float scales[kNormRowsAtOnce];
    for (int64_t r = 0; r < taken && norm.centres; ++r) {
      const float* const row = rows.from + (first + r) * rows.from_stride;
      means[r] = share * Sum(width, [&](int64_t i, int64_t n) { return LoadUpTo(row + i, n); });
    }
    for (int64_t r = 0; r < taken; ++r) {
      const float* const row = rows.from + (first + r) * rows.from_stride;
      const Floats squares = Sum(width, [&](int64_t i, int64_t n) {
        const Floats centred = KeepFirst(LoadUpTo(row + i, n) - means[r], n, 0);
        return centred * centred;
      });
      scales[r] = 1.0F / __builtin_sqrtf(share * squares[0] + norm.epsilon);
    }
    for (int64_t r = 0; r < taken; ++r) {
      const float* const from = rows.from + (first + r) * rows.from_stride;
      float* const to = rows.to + (first + r) * rows.to_stride;
      const Floats mean = means[r];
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
    for (int64_t first = part.begin; first < part.end; first += kNormRowsAtOnce) {
      NormRows rows = {.from = job.input + first * job.input_stride,
                       .from_stride = job.input_stride,
                       .to = job.output + first * width,
                       .to_stride = width,
                       .count = Least(kNormRowsAtOnce, part.end - first),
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
