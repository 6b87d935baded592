// A few vectors that go through each step of a function together. A processor looks only so far
// ahead, and in one long chain of steps after another it would find too little to do at once.
#ifndef LENGTHWISE_CORE_KERNELS_BUNDLE_H_
#define LENGTHWISE_CORE_KERNELS_BUNDLE_H_

#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// As many as leave registers for a function's own values.
inline constexpr int kBundled = kLanes == 16 ? 4 : 2;

struct Bundle {
  [[gnu::always_inline]] void operator+=(const Bundle& more) {
    Unrolled<kBundled>([&](int i) { parts[i] += more.parts[i]; });
  }

  Floats parts[kBundled];
};

// The bundle of `part(i)`.
template <typename Part>
[[gnu::always_inline]] inline Bundle BundleOf(const Part& part) {
  Bundle bundle;
#pragma GCC unroll 4
  for (int i = 0; i < kBundled; ++i) bundle.parts[i] = part(i);
  return bundle;
}

// One step of a function that is written for a vector and for a bundle alike.
template <typename Step, typename... Rest>
[[gnu::always_inline]] inline Floats Each(const Step& step, Floats first, Rest... rest) {
  return step(first, rest...);
}

template <typename Step, typename... Rest>
[[gnu::always_inline]] inline Bundle Each(const Step& step, const Bundle& first,
                                          const Rest&... rest) {
  return BundleOf(
      [&](int i) __attribute__((always_inline)) { return step(first.parts[i], rest.parts[i]...); });
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_BUNDLE_H_
