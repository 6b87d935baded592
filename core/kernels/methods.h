// How this build multiplies in each precision. A method names:
//   Unit       what multiplies its tiles
//   Operand    the type to which it converts the input
//   kBalances  whether it scales each block of a row, as balance.h does
//   kWidens    whether the processor lacks the weights' type, so that each line is widened to two
#ifndef LENGTHWISE_CORE_KERNELS_METHODS_H_
#define LENGTHWISE_CORE_KERNELS_METHODS_H_

#include <cstdint>
#include <type_traits>

#include "core/kernels/kernels.h"
#include "core/kernels/matrix_unit.h"
#include "core/kernels/tile.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

enum class Bfloat16 : uint16_t {};

template <Precision kStored, typename UnitType, typename OperandType, bool kInPairs = false>
struct Method {
  using Unit = UnitType;
  using Operand = OperandType;
  static constexpr Precision kPrecision = kStored;
  static constexpr bool kQuantizes = kStored == Precision::kInt8;
  static constexpr bool kPairs = kInPairs;
  static constexpr bool kBalances = kPairs || kStored == Precision::kInt16;
  static constexpr int64_t kWeightsPerWord = kQuantizes                       ? 4
                                             : kStored == Precision::kFloat32 ? 1
                                                                              : 2;
  static constexpr int64_t kOperandsPerWord = sizeof(Word) / sizeof(Operand);
  static constexpr bool kWidens = kWeightsPerWord > kOperandsPerWord;
  using Widen = std::conditional_t<kQuantizes, WidenInt8, WidenBfloat16>;
};

template <bool kPairs>
using Float32Method = Method<Precision::kFloat32, VectorUnit<DotFloat32, kPairs>, float, kPairs>;

// Pairs change no bit here, since integers add exactly.
template <bool kPairs>
using Int16Method = Method<Precision::kInt16, VectorUnit<DotInt16, kPairs>, int16_t, kPairs>;

#if defined(__AMX_TILE__)
using Bfloat16Method = Method<Precision::kBfloat16, MatrixUnit<Precision::kBfloat16>, Bfloat16>;
#elif defined(__AVX512BF16__)
using Bfloat16Method = Method<Precision::kBfloat16, VectorUnit<DotBfloat16>, Bfloat16>;
#else
using Bfloat16Method = Method<Precision::kBfloat16, VectorUnit<DotFloat32>, float>;
#endif

#if defined(__AMX_TILE__)
using Int8Method = Method<Precision::kInt8, MatrixUnit<Precision::kInt8>, uint8_t>;
#elif defined(__AVX512VNNI__) || defined(__AVXVNNI__)
using Int8Method = Method<Precision::kInt8, VectorUnit<DotInt8>, uint8_t>;
#else
// Without VNNI the instruction for bytes saturates at 16 bits. This gives VNNI's sums exactly.
using Int8Method = Method<Precision::kInt8, VectorUnit<DotInt16>, int16_t>;
#endif

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_METHODS_H_
