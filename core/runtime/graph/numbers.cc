// Sizes are ordinary values, and follow Python's arithmetic, in which the exporter traced them.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

using c10::IValue;
using Unary = IValue (*)(const IValue&);
using Binary = IValue (*)(const IValue&, const IValue&);

double AsReal(const IValue& number) { return number.toScalar().toDouble(); }
bool AsTruth(const IValue& number) { return AsReal(number) != 0; }

int64_t AsWhole(const IValue& number) {
  TORCH_CHECK(number.isInt() || number.isBool(), "expected a whole number, got ", number.tagKind());
  return number.isBool() ? number.toBool() : number.toInt();
}

int64_t Narrowed(__int128 wide) {
  TORCH_CHECK(wide >= INT64_MIN && wide <= INT64_MAX, "the result does not fit 64 bits");
  return static_cast<int64_t>(wide);
}

IValue ToWhole(double real) {
  TORCH_CHECK(std::abs(real) < 0x1p63, real, " does not fit 64 bits");
  return static_cast<int64_t>(real);
}

// Whole numbers give a whole one.
template <auto kApply>
IValue Arithmetic(const IValue& a, const IValue& b) {
  if (a.isDouble() || b.isDouble()) return kApply(AsReal(a), AsReal(b));
  return Narrowed(kApply(__int128{AsWhole(a)}, __int128{AsWhole(b)}));
}

template <typename Compare>
IValue Comparison(const IValue& a, const IValue& b) {
  if (a.isDouble() || b.isDouble()) return Compare()(AsReal(a), AsReal(b));
  return Compare()(AsWhole(a), AsWhole(b));
}

template <typename Combine>
IValue Bitwise(const IValue& a, const IValue& b) {
  const int64_t bits = Combine()(AsWhole(a), AsWhole(b));
  return a.isBool() && b.isBool() ? IValue(bits != 0) : IValue(bits);
}

template <auto kRound>
IValue Rounding(const IValue& a) {
  return a.isDouble() ? ToWhole(kRound(a.toDouble())) : IValue(AsWhole(a));
}

// It has the sign of `b`.
constexpr auto kRemainder = []<typename T>(T a, T b) -> T {
  TORCH_CHECK(b != 0, "division by zero");
  T rest = 0;
  if constexpr (std::is_same_v<T, double>) {
    rest = std::fmod(a, b);
  } else {
    rest = a % b;
  }
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
};

// The floor of a rounded quotient would make 1 // 0.1 ten, where Python has nine.
constexpr auto kFloorDivide = []<typename T>(T a, T b) -> T {
  const T quotient = (a - kRemainder(a, b)) / b;
  if constexpr (std::is_same_v<T, double>) {
    return std::nearbyint(quotient);
  } else {
    return quotient;
  }
};

IValue Divide(const IValue& a, const IValue& b) {
  TORCH_CHECK(AsTruth(b), "division by zero");
  return AsReal(a) / AsReal(b);
}

IValue Power(const IValue& a, const IValue& b) {
  TORCH_CHECK(AsTruth(a) || !(AsReal(b) < 0), "division by zero");
  if (a.isDouble() || b.isDouble() || AsWhole(b) < 0) return std::pow(AsReal(a), AsReal(b));
  // A double would round a power above 2^53.
  int64_t power = 1;
  int64_t base = AsWhole(a);
  for (int64_t exponent = AsWhole(b); exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) power = Narrowed(__int128{power} * base);
    if (exponent > 1) base = Narrowed(__int128{base} * base);
  }
  return power;
}

constexpr auto kBinary = std::to_array<std::pair<std::string_view, Binary>>({
    {"number.add", Arithmetic<[](auto a, auto b) { return a + b; }>},
    {"number.sub", Arithmetic<[](auto a, auto b) { return a - b; }>},
    {"number.mul", Arithmetic<[](auto a, auto b) { return a * b; }>},
    {"number.floordiv", Arithmetic<kFloorDivide>},
    {"number.mod", Arithmetic<kRemainder>},
    {"number.min", Arithmetic<[](auto a, auto b) { return std::min(a, b); }>},
    {"number.max", Arithmetic<[](auto a, auto b) { return std::max(a, b); }>},
    {"number.truediv", Divide},
    {"number.pow", Power},
    {"number.eq", Comparison<std::equal_to<>>},
    {"number.ne", Comparison<std::not_equal_to<>>},
    {"number.lt", Comparison<std::less<>>},
    {"number.le", Comparison<std::less_equal<>>},
    {"number.gt", Comparison<std::greater<>>},
    {"number.ge", Comparison<std::greater_equal<>>},
    {"number.and", Bitwise<std::bit_and<>>},
    {"number.or", Bitwise<std::bit_or<>>},
    {"number.xor", Bitwise<std::bit_xor<>>},
});

constexpr auto kUnary = std::to_array<std::pair<std::string_view, Unary>>({
    {"number.ceil", Rounding<[](double a) { return std::ceil(a); }>},
    {"number.floor", Rounding<[](double a) { return std::floor(a); }>},
    {"number.trunc", Rounding<[](double a) { return std::trunc(a); }>},
    {"number.round", Rounding<[](double a) { return std::nearbyint(a); }>},
    {"number.float", [](const IValue& a) -> IValue { return AsReal(a); }},
    {"number.sqrt", [](const IValue& a) -> IValue { return std::sqrt(AsReal(a)); }},
    {"number.log2", [](const IValue& a) -> IValue { return std::log2(AsReal(a)); }},
    {"number.not", [](const IValue& a) -> IValue { return !AsTruth(a); }},
});

Step BindSize(Binder& binder) {
  return [input = binder.Input("input"), axis = binder.Integer("axis", {.most = 63}),
          result = binder.Result()](Frame& frame) {
    frame.Set(result, frame[input].toTensor().size(axis));
  };
}

Step BindRequire(Binder& binder) {
  binder.Results(0);
  return [condition = binder.Input("condition"), message = binder.Text("message")](Frame& frame) {
    TORCH_CHECK(AsTruth(frame[condition]), message);
  };
}

Step BindWhere(Binder& binder) {
  return [condition = binder.Input("condition"), a = binder.Input("a"), b = binder.Input("b"),
          result = binder.Result()](Frame& frame) {
    frame.Set(result, frame[AsTruth(frame[condition]) ? a : b]);
  };
}

}  // namespace

Step BindNumber(Binder& binder) {
  const std::string& op = binder.call().op;
  if (op == "size") return BindSize(binder);
  if (op == "require") return BindRequire(binder);
  if (op == "number.where") return BindWhere(binder);
  for (const auto& [name, apply] : kBinary) {
    if (name != op) continue;
    return [apply, a = binder.Input("a"), b = binder.Input("b"), result = binder.Result()](
               Frame& frame) { frame.Set(result, apply(frame[a], frame[b])); };
  }
  for (const auto& [name, apply] : kUnary) {
    if (name != op) continue;
    return [apply, a = binder.Input("a"), result = binder.Result()](Frame& frame) {
      frame.Set(result, apply(frame[a]));
    };
  }
  return nullptr;
}

}  // namespace lengthwise::graph
