// The widest vector that this build may use. With fused multiply-add, every function here gives
// the same bits at any width.
#ifndef LENGTHWISE_CORE_KERNELS_VECTOR_H_
#define LENGTHWISE_CORE_KERNELS_VECTOR_H_

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <cstdint>
#include <cstring>
#include <utility>

#include "core/kernels/kernels.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

#if defined(__AVX512F__)
inline constexpr int kLanes = 16;
#elif defined(__AVX2__)
inline constexpr int kLanes = 8;
#else
inline constexpr int kLanes = 4;
#endif
inline constexpr int kVectorsPerLine = kLineWidth / kLanes;

inline constexpr float kInfinity = __builtin_inff();

template <typename T>
using VectorOf [[gnu::vector_size(sizeof(T) * kLanes)]] = T;
using Floats = VectorOf<float>;
using Ints = VectorOf<int32_t>;
using Words = VectorOf<uint32_t>;

template <typename To, typename From>
To BitCast(From from) {
  return __builtin_bit_cast(To, from);
}

template <typename Vector = Floats>
Vector Load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <typename Vector>
void Store(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

// Into the second-level cache. Any address will do.
inline void Prefetch(const void* address) { __builtin_prefetch(address, /*rw=*/0, /*locality=*/2); }

// Subtracting zero, unlike adding it, changes no float, so the compiler leaves only a broadcast.
inline Floats Splat(float value) { return value - Floats{}; }

inline Ints LaneNumbers() {
  return []<int... kLane>(std::integer_sequence<int, kLane...>) {
    return Ints{kLane...};
  }(std::make_integer_sequence<int, kLanes>());
}

// Both return `b` if either is NaN. Given a constant, GCC makes two instructions of an intrinsic.
#ifdef __AVX2__
inline Floats Min(Floats a, Floats b) {
  asm("vminps %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
  return a;
}
inline Floats Max(Floats a, Floats b) {
  asm("vmaxps %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
  return a;
}
#else
inline Floats Min(Floats a, Floats b) { return a < b ? a : b; }
inline Floats Max(Floats a, Floats b) { return a > b ? a : b; }
#endif

// LoadFirst and StoreFirst take a count below kLanes.
#if defined(__AVX512F__)
inline Floats Fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats LoadFirst(const float* from, int count) {
  return _mm512_maskz_loadu_ps((1U << count) - 1, from);
}
inline void StoreFirst(float* to, Floats vector, int count) {
  _mm512_mask_storeu_ps(to, (1U << count) - 1, vector);
}
#elif defined(__AVX2__)
inline Floats Fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats LoadFirst(const float* from, int count) {
  return _mm256_maskload_ps(from, BitCast<__m256i>(LaneNumbers() < count));
}
inline void StoreFirst(float* to, Floats vector, int count) {
  _mm256_maskstore_ps(to, BitCast<__m256i>(LaneNumbers() < count), vector);
}
#else
inline Floats Fma(Floats a, Floats b, Floats c) { return a * b + c; }
inline Floats LoadFirst(const float* from, int count) {
  Floats vector = {};
  std::memcpy(&vector, from, count * sizeof(float));
  return vector;
}
inline void StoreFirst(float* to, Floats vector, int count) {
  std::memcpy(to, &vector, count * sizeof(float));
}
#endif

// These touch no more than `count` floats, which may be any number. Other lanes load as zero.
inline Floats LoadUpTo(const float* from, int64_t count) {
  if (count >= kLanes) [[likely]]
    return Load(from);
  return count > 0 ? LoadFirst(from, static_cast<int>(count)) : Floats{};
}

inline void StoreUpTo(float* to, Floats vector, int64_t count) {
  if (count >= kLanes) [[likely]]
    return Store(to, vector);
  if (count > 0) StoreFirst(to, vector, static_cast<int>(count));
}

// Calls `visit(i)` for each i below kCount, with no loop. GCC unrolls a loop too late to keep an
// array that it indexes in registers of its own.
template <int kCount, typename Visit>
[[gnu::always_inline]] inline void Unrolled(const Visit& visit) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) __attribute__((always_inline)) {
    (visit(kIndex), ...);
  }(std::make_integer_sequence<int, kCount>());
}

// Calls `visit(i, count)` for the vectors that start at each i below `size`. For all but the last,
// the count is a constant, so that LoadUpTo and StoreUpTo cost no more than a plain move.
template <typename Visit>
[[gnu::always_inline]] inline void ForEachVector(int64_t size, const Visit& visit) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) visit(i, kLanes);
  if (i < size) visit(i, size - i);
}

// `vector` in the first `count` lanes, and `rest` in the others.
inline Floats KeepFirst(Floats vector, int64_t count, float rest) {
  return LaneNumbers() < static_cast<int32_t>(count) ? vector : Splat(rest);
}

// Lane i of the result is lane `kPick(i)` of `a` followed by `b`.
template <auto kPick, typename Vector>
Vector Shuffle(Vector a, Vector b) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, kPick(kLane)...);
#else
    return __builtin_shuffle(a, b, Ints{kPick(kLane)...});
#endif
  }(std::make_integer_sequence<int, kLanes>());
}

// Lane i of the result is lane `picks[i]`.
inline Floats Permute(Floats vector, Ints picks) {
#if defined(__AVX512F__)
  return _mm512_permutexvar_ps(BitCast<__m512i>(picks), vector);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(vector, BitCast<__m256i>(picks));
#else
  return Floats{vector[picks[0]], vector[picks[1]], vector[picks[2]], vector[picks[3]]};
#endif
}

template <int kDistance>
constexpr int Across(int lane) {
  return lane ^ kDistance;
}

// Combines all lanes by halving, and leaves the result in each.
template <auto kCombine, int kDistance = kLanes / 2, typename Vector>
Vector Reduce(Vector vector) {
  vector = kCombine(vector, Shuffle<Across<kDistance>>(vector, vector));
  if constexpr (kDistance > 1) return Reduce<kCombine, kDistance / 2>(vector);
  return vector;
}

inline Floats Add(Floats a, Floats b) { return a + b; }

template <int kDistance, int kHalf>
constexpr int Halved(int lane) {
  return (lane & ~kDistance) + kHalf * kDistance + ((lane & kDistance) != 0 ? kLanes : 0);
}

// Lane i is what Reduce gives for `vector(i)`, or 0 from `count` on. That takes a quarter of the
// steps, since every shuffle serves two vectors.
template <auto kCombine, typename Make>
[[gnu::always_inline]] inline Floats ReduceEach(int64_t count, const Make& vector) {
  Floats all[kLanes];
  for (int i = 0; i < kLanes; ++i) all[i] = i < count ? vector(i) : Floats{};
  const auto halve = [&]<int kDistance>(std::integral_constant<int, kDistance>) {
    if constexpr (kDistance < kLanes) {
      Unrolled<kDistance>([&](int i) {
        all[i] = kCombine(Shuffle<Halved<kDistance, 0>>(all[i], all[i + kDistance]),
                          Shuffle<Halved<kDistance, 1>>(all[i], all[i + kDistance]));
      });
    }
  };
  [&]<int... kRound>(std::integer_sequence<int, kRound...>) {
    (halve(std::integral_constant<int, (8 >> kRound)>()), ...);
  }(std::make_integer_sequence<int, 4>());
  return all[0];
}

// What Reduce<Add> makes the sum of `term(i, count)`, which is called as by ForEachVector but for
// whole lines. It keeps a line of sums, so that its order is that of any width.
template <typename Term>
[[gnu::always_inline]] inline auto PartialSums(int64_t size, const Term& term) {
  decltype(term(0, 0)) sums[kVectorsPerLine] = {};
  int64_t line = 0;
  for (; line + kLineWidth <= size; line += kLineWidth) {
    for (int i = 0; i < kVectorsPerLine; ++i) sums[i] += term(line + i * kLanes, kLanes);
  }
  for (int i = 0; i < kVectorsPerLine && line < size; ++i)
    sums[i] += term(line + i * kLanes, size - line - i * kLanes);
  for (int half = kVectorsPerLine / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  return sums[0];
}

// In each lane.
template <typename Term>
[[gnu::always_inline]] inline Floats Sum(int64_t size, const Term& term) {
  return Reduce<Add>(PartialSums(size, term));
}

inline Floats Sqrt(Floats x) {
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

// The low 16 bits of each lane of `a`, and then of `b`.
inline Words LowHalves(Words a, Words b) {
  using Halves [[gnu::vector_size(sizeof(Words))]] = uint16_t;
  return [&]<int... kHalf>(std::integer_sequence<int, kHalf...>) {
    return BitCast<Words>(
        __builtin_shufflevector(BitCast<Halves>(a), BitCast<Halves>(b), (2 * kHalf)...));
  }(std::make_integer_sequence<int, 2 * kLanes>());
}

template <int kFirst>
constexpr int Interleaved(int lane) {
  return kFirst + lane / 2 + lane % 2 * kLanes;
}

// Each round of interleaving moves one bit of the row's number into the lane's.
inline void Transpose(Floats (&rows)[kLanes]) {
#pragma GCC unroll 4
  for (int round = 1; round < kLanes; round *= 2) {
    Floats mixed[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = Shuffle<Interleaved<0>>(rows[i], rows[i + kLanes / 2]);
      mixed[2 * i + 1] = Shuffle<Interleaved<kLanes / 2>>(rows[i], rows[i + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_VECTOR_H_
