// A call through LibTorch's dispatcher. Arguments go by their names in the operator's schema, so a
// later LibTorch may add to them.
#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

using c10::IValue;
using c10::TypeKind;

IValue Converted(const IValue& value, TypeKind kind) {
  if (value.isNone()) return value;
  if (kind == TypeKind::TensorType && !value.isTensor())
    return at::native::wrapped_scalar_tensor(value.toScalar());
  if (kind == TypeKind::FloatType) return value.toScalar().toDouble();
  if (kind == TypeKind::BoolType) return value.toScalar().toBool();
  return value;
}

template <typename Item>
IValue ListOfItems(const std::vector<Operand>& items, TypeKind kind, const Frame& frame) {
  c10::List<Item> list;
  list.reserve(items.size());
  for (const Operand& item : items)
    list.push_back(Converted(frame[item], kind).template to<Item>());
  return list;
}

// One argument, as the schema wants it.
struct Parameter {
  IValue Value(const Frame& frame) const {
    IValue value = Unchecked(frame);
    if (check != nullptr && !value.isNone()) check(value);
    return value;
  }

  IValue Unchecked(const Frame& frame) const {
    if (!is_list) return Converted(frame[items.front()], kind);
    switch (kind) {
      case TypeKind::TensorType:
        return ListOfItems<at::Tensor>(items, kind, frame);
      case TypeKind::OptionalType:
        return ListOfItems<std::optional<at::Tensor>>(items, kind, frame);
      case TypeKind::FloatType:
        return ListOfItems<double>(items, kind, frame);
      case TypeKind::BoolType:
        return ListOfItems<bool>(items, kind, frame);
      default:
        return ListOfItems<int64_t>(items, kind, frame);
    }
  }

  static Parameter Constant(IValue value) { return {.items = {{.constant = std::move(value)}}}; }

  std::vector<Operand> items;
  TypeKind kind = TypeKind::AnyType;  // Of the items.
  bool is_list = false;
  ArgumentCheck check = nullptr;
};

IValue MemoryFormatOf(Binder& binder, const std::string& name) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"});
  return static_cast<c10::MemoryFormat>(binder.Choice(name, kNames));
}

Parameter BindParameter(Binder& binder, const c10::Argument& argument) {
  const std::string& name = argument.name();
  c10::TypePtr type = argument.real_type();
  const auto optional = type->cast<c10::OptionalType>();
  if (optional) type = optional->getElementType();
  // Where and how a tensor is kept is the server's choice, which no file can make.
  if (type->kind() == TypeKind::DeviceObjType) return Parameter::Constant(binder.target().device);
  const bool is_servers = name == "layout" || name == "pin_memory" || name == "generator";
  if (is_servers || binder.Find(name) == nullptr) {
    const bool is_null = optional && binder.call().arguments.contains(name);
    TORCH_CHECK(optional || argument.default_value(), "lacks the argument `", name, "`");
    return Parameter::Constant(is_null ? IValue() : argument.default_value().value_or(IValue()));
  }
  switch (type->kind()) {
    case TypeKind::ScalarTypeType:
      return Parameter::Constant(binder.Type(name));
    case TypeKind::MemoryFormatType:
      return Parameter::Constant(MemoryFormatOf(binder, name));
    case TypeKind::StringType:
      return Parameter::Constant(binder.Text(name));
    case TypeKind::ListType:
      return {
          .items = binder.Inputs(name), .kind = type->containedType(0)->kind(), .is_list = true};
    default:
      return {.items = {binder.Input(name)}, .kind = type->kind()};
  }
}

// Converts it once, if it can be.
Parameter Folded(Parameter parameter) {
  if (std::ranges::any_of(parameter.items, [](const Operand& item) { return item.slot >= 0; }))
    return parameter;
  Workspace unused;
  return Parameter::Constant(parameter.Value(Frame(0, unused)));
}

// The fused operators read memory as it is, and take an undefined tensor for one that was not
// given.
IValue AsResult(IValue value) {
  if (!value.isTensor()) return value;
  const at::Tensor& tensor = value.toTensor();
  if (!tensor.defined()) return {};
  return tensor.is_neg() ? IValue(tensor.resolve_neg()) : std::move(value);
}

}  // namespace

Step BindAten(Binder& binder) {
  const std::string& op = binder.call().op;
  const size_t dot = std::min(op.find('.'), op.size());
  const c10::OperatorHandle handle = c10::Dispatcher::singleton().findSchemaOrThrow(
      op.substr(0, dot).c_str(), op.substr(std::min(dot + 1, op.size())).c_str());
  const std::string& name = handle.schema().name();
  std::vector<Parameter> parameters;
  for (const c10::Argument& argument : handle.schema().arguments()) {
    Parameter parameter = BindParameter(binder, argument);
    parameter.check = CheckOfArgument(name, argument);
    parameters.push_back(Folded(std::move(parameter)));
  }
  const std::vector<int>& results = binder.call().results;
  // Its other results are for the gradient, and may be uninitialized.
  const size_t kept = name == "aten::embedding_bag" ? 1 : results.size();
  return [handle, parameters = std::move(parameters), check = CheckOfCall(name), results,
          kept](Frame& frame) {
    torch::jit::Stack stack;
    stack.reserve(parameters.size());
    for (const Parameter& parameter : parameters) stack.push_back(parameter.Value(frame));
    if (check != nullptr) check(stack);
    handle.callBoxed(stack);
    if (stack.size() == 1 && stack.front().isTensorList()) {
      const std::vector<at::Tensor> tensors = stack.front().toTensorVector();
      stack.assign(tensors.begin(), tensors.end());
    }
    TORCH_CHECK(stack.size() == results.size(), "has ", stack.size(), " results, not ",
                results.size());
    for (size_t i = 0; i < kept; ++i) frame.Set(results[i], AsResult(std::move(stack[i])));
  };
}

}  // namespace lengthwise::graph
