#include "core/runtime/graph/binder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/status.h"

namespace lengthwise::graph {
namespace {

constexpr auto kTypesByName = std::to_array<std::pair<std::string_view, c10::ScalarType>>({
    {"bool", c10::kBool},
    {"uint8", c10::kByte},
    {"uint16", c10::kUInt16},
    {"uint32", c10::kUInt32},
    {"uint64", c10::kUInt64},
    {"int8", c10::kChar},
    {"int16", c10::kShort},
    {"int32", c10::kInt},
    {"int64", c10::kLong},
    {"float16", c10::kHalf},
    {"bfloat16", c10::kBFloat16},
    {"float32", c10::kFloat},
    {"float64", c10::kDouble},
    {"complex64", c10::kComplexFloat},
    {"complex128", c10::kComplexDouble},
});

template <typename Kind>
const Kind& As(const Argument& argument, std::string_view name, std::string_view kind) {
  const Kind* const value = std::get_if<Kind>(&argument.is);
  TORCH_CHECK(value != nullptr, "`", name, "` must be ", kind);
  return *value;
}

int64_t Within(const Argument& argument, std::string_view name, AxisBounds bounds) {
  const int64_t value = As<int64_t>(argument, name, "a whole number");
  TORCH_CHECK(value >= bounds.least && value <= bounds.most, "`", name, "` must be from ",
              bounds.least, " to ", bounds.most, ", got ", value);
  return value;
}

int CountReads(const Argument& argument, int slot) {
  if (const auto* const value = std::get_if<ValueName>(&argument.is)) return value->slot == slot;
  int reads = 0;
  if (const auto* const list = std::get_if<Argument::List>(&argument.is)) {
    for (const Argument& item : *list) reads += CountReads(item, slot);
  }
  return reads;
}

}  // namespace

Operand ToOperand(const Argument& argument, const Target& target) {
  if (const auto* const value = std::get_if<ValueName>(&argument.is)) return {.slot = value->slot};
  if (const auto* const weight = std::get_if<WeightName>(&argument.is))
    return {.constant = target.weights.Plain(weight->name, target.widens)};
  if (const auto* const truth = std::get_if<bool>(&argument.is)) return {.constant = *truth};
  if (const auto* const whole = std::get_if<int64_t>(&argument.is)) return {.constant = *whole};
  if (const auto* const real = std::get_if<double>(&argument.is)) return {.constant = *real};
  if (const auto* const pair = std::get_if<std::complex<double>>(&argument.is))
    return {.constant = c10::complex<double>(*pair)};
  TORCH_CHECK(std::holds_alternative<std::monostate>(argument.is),
              "a text or a list stands where a tensor or a number must");
  return {};
}

const Argument* Binder::Find(std::string_view name) {
  const auto found = call_.arguments.find(name);
  if (found == call_.arguments.end()) return nullptr;
  read_.insert(found->first);
  return std::holds_alternative<std::monostate>(found->second.is) ? nullptr : &found->second;
}

const Argument& Binder::Require(std::string_view name) {
  const Argument* const argument = Find(name);
  TORCH_CHECK(argument != nullptr, "lacks the argument `", name, "`");
  return *argument;
}

Operand Binder::Bind(const Argument& argument) const {
  Operand operand = ToOperand(argument, target_);
  if (!std::ranges::binary_search(call_.last_uses, operand.slot)) return operand;
  int reads = 0;
  for (const auto& [name, other] : call_.arguments) reads += CountReads(other, operand.slot);
  operand.is_last_use = reads == 1;
  return operand;
}

Operand Binder::Input(std::string_view name) { return Bind(Require(name)); }

Operand Binder::OptionalInput(std::string_view name) {
  return Find(name) != nullptr ? Input(name) : Operand();
}

std::vector<Operand> Binder::Inputs(std::string_view name) {
  std::vector<Operand> operands;
  for (const Argument& item : As<Argument::List>(Require(name), name, "a list"))
    operands.push_back(ToOperand(item, target_));
  return operands;
}

std::string Binder::NameOfWeight(std::string_view name) {
  return As<WeightName>(Require(name), name, "a weight").name;
}

at::Tensor Binder::OptionalWeight(std::string_view name) {
  if (Find(name) == nullptr) return {};
  return target_.weights.Plain(NameOfWeight(name), target_.widens);
}

int64_t Binder::Integer(std::string_view name, AxisBounds bounds, std::optional<int64_t> fallback) {
  return fallback && Find(name) == nullptr ? *fallback : Within(Require(name), name, bounds);
}

double Binder::Real(std::string_view name, std::optional<double> fallback) {
  if (fallback && Find(name) == nullptr) return *fallback;
  const Argument& argument = Require(name);
  const auto* const whole = std::get_if<int64_t>(&argument.is);
  return whole != nullptr ? static_cast<double>(*whole) : As<double>(argument, name, "a number");
}

std::vector<int64_t> Binder::Integers(std::string_view name, AxisBounds bounds) {
  std::vector<int64_t> values;
  if (Find(name) == nullptr) return values;
  for (const Argument& item : As<Argument::List>(Require(name), name, "a list"))
    values.push_back(Within(item, name, bounds));
  return values;
}

std::string Binder::Text(std::string_view name) {
  return As<std::string>(Require(name), name, "a text");
}

c10::ScalarType Binder::Type(std::string_view name) {
  const std::string text = Text(name);
  const auto* const found =
      std::ranges::find_if(kTypesByName, [&](const auto& pair) { return pair.first == text; });
  TORCH_CHECK(found != kTypesByName.end(), "`", name, "` is the unknown type ", Quote(text));
  return target_.widens && IsNarrow(found->second) ? c10::kFloat : found->second;
}

size_t Binder::Choice(std::string_view name, std::span<const std::string_view> choices) {
  if (Find(name) == nullptr) return 0;
  const std::string text = Text(name);
  const auto found = std::ranges::find(choices, text);
  TORCH_CHECK(found != choices.end(), "`", name, "` is ", Quote(text), "; ",
              Suggest(text, choices));
  return found - choices.begin();
}

const std::vector<Block>& Binder::Blocks(size_t count) {
  TORCH_CHECK(call_.blocks.size() == count, "must have ", count, " blocks");
  has_read_blocks_ = true;
  return call_.blocks;
}

const std::vector<int>& Binder::Results(size_t count) const {
  TORCH_CHECK(call_.results.size() == count, "has ", count, " results, not ", call_.results.size());
  return call_.results;
}

void Binder::RequireAllRead() const {
  TORCH_CHECK(has_read_blocks_ || call_.blocks.empty(),
              "takes no blocks; if a later release exported it, upgrade Lengthwise");
  for (const auto& [name, argument] : call_.arguments) {
    TORCH_CHECK(read_.contains(name), "takes no argument ", Quote(name),
                " here; if a later release exported it, upgrade Lengthwise");
  }
}

}  // namespace lengthwise::graph
