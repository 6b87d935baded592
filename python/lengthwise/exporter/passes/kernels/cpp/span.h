// Ranges of rows, inputs or panels, and how they are divided.
#ifndef LENGTHWISE_KERNELS_SPAN_H_
#define LENGTHWISE_KERNELS_SPAN_H_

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

inline int64_t DivideUp(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

inline int64_t RoundUp(int64_t value, int64_t multiple) {
  return DivideUp(value, multiple) * multiple;
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_KERNELS_SPAN_H_
