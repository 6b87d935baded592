// Ranges of rows, inputs or panels, and how they are divided.
#ifndef LENGTHWISE_CORE_KERNELS_SPAN_H_
#define LENGTHWISE_CORE_KERNELS_SPAN_H_

#include <cstdint>

namespace lengthwise::kernels::LENGTHWISE_ISA {

struct Span {
  int64_t size() const { return end - begin; }

  int64_t begin;
  int64_t end;
};

// The `index`th of `count` nearly equal parts.
inline Span PartOf(Span whole, int64_t index, int64_t count) {
  return {whole.begin + whole.size() * index / count,
          whole.begin + whole.size() * (index + 1) / count};
}

// Not the standard library's, for the reason that variant.cc gives.
inline int64_t Least(int64_t a, int64_t b) { return b < a ? b : a; }
inline int64_t Most(int64_t a, int64_t b) { return a < b ? b : a; }
inline int64_t Clamp(int64_t value, int64_t low, int64_t high) {
  return Least(Most(value, low), high);
}

inline int64_t DivideUp(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

inline int64_t RoundUp(int64_t value, int64_t multiple) {
  return DivideUp(value, multiple) * multiple;
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_SPAN_H_
