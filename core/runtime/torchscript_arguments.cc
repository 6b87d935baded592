#include "core/runtime/torchscript_arguments.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"

#include "core/annotation/dtype.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

using Make = std::function<c10::IValue(const Tensors&)>;

// One input, or the inputs whose names go on from `path`.
struct Part {
  std::string key;
  std::string path;
  size_t input = 0;
  std::vector<Part> parts;
};

void Insert(std::vector<Part>& parts, const std::string& name, size_t from, size_t input) {
  const size_t dot = name.find('.', from);
  const std::string key = name.substr(from, dot - from);
  auto part = std::ranges::find(parts, key, &Part::key);
  if (part == parts.end()) {
    part = parts.insert(part, {.key = key, .path = name.substr(0, dot), .input = input});
  }
  if (dot != std::string::npos) Insert(part->parts, name, dot + 1, input);
}

bool IsNumber(const c10::Type& type) {
  return type.isSubtypeOf(*c10::NumberType::get()) || type.kind() == c10::TypeKind::BoolType;
}

c10::IValue ToNumber(const at::Tensor& scalar, c10::TypeKind kind) {
  if (kind == c10::TypeKind::FloatType) return scalar.item<double>();
  if (kind == c10::TypeKind::IntType) return scalar.item<int64_t>();
  return kind == c10::TypeKind::BoolType ? c10::IValue(scalar.item<bool>())
                                         : c10::IValue(scalar.item());
}

std::vector<c10::IValue> MakeAll(const std::vector<Make>& makers, const Tensors& inputs) {
  std::vector<c10::IValue> values;
  values.reserve(makers.size() + 1);  // The call adds `self`.
  for (const Make& make : makers) values.push_back(make(inputs));
  return values;
}

class Binder {
 public:
  explicit Binder(const Signature& signature) : signature_(signature) {}

  absl::StatusOr<Make> Bind(const Part& part, c10::TypePtr type) const {
    if (const auto* optional = type->castRaw<c10::OptionalType>())
      type = optional->getElementType();
    if (part.parts.empty()) return BindInput(part, type);
    if (type->kind() == c10::TypeKind::DictType) return BindDict(part, type->containedType(1));
    if (type->kind() == c10::TypeKind::TupleType || type->kind() == c10::TypeKind::ListType) {
      return BindSequence(part, type);
    }
    return Invalid(
        "the dots in the inputs' names make %s a dict, a tuple or a list, but forward() takes %s",
        Quote(part.path), type->repr_str());
  }

 private:
  absl::StatusOr<Make> BindInput(const Part& part, const c10::TypePtr& type) const {
    const size_t input = part.input;
    const Leaf& leaf = signature_.inputs[input];
    const bool is_list = type->kind() == c10::TypeKind::ListType;
    const c10::TypePtr element = is_list ? type->containedType(0) : type;
    if (c10::TensorType::get()->isSubtypeOf(*type)) {
      return [input](const Tensors& inputs) { return c10::IValue(inputs[input]); };
    }
    if (!IsNumber(*element)) {
      return Invalid(
          "%s: forward() takes %s; list each of its tensors as an input, named %s.0, %s.1 or "
          "%s.KEY",
          leaf.entry.subject, type->repr_str(), part.path, part.path, part.path);
    }
    // Every row of a batch gets the same argument, so rows batch only with equal values.
    const bool one_element =
        leaf.axes.empty() || (leaf.axes.size() == 1 && leaf.axes[0].kind == Axis::Kind::kFixed &&
                              leaf.axes[0].size == 1);
    if (leaf.batched() || (is_list ? leaf.axes.size() != 1 : !one_element)) {
      return Invalid("%s: forward() takes %s, so its shape must be %s", leaf.entry.subject,
                     type->repr_str(), is_list ? "one axis other than b" : "[]");
    }
    if (element->kind() == c10::TypeKind::IntType && IsFloating(leaf.spec.dtype)) {
      return Invalid("%s: forward() takes %s, so its dtype must be an integer", leaf.entry.subject,
                     type->repr_str());
    }
    return [input, is_list, element](const Tensors& inputs) -> c10::IValue {
      if (!is_list) return ToNumber(inputs[input], element->kind());
      c10::impl::GenericList list(element);
      for (const at::Tensor& each : inputs[input].cpu().unbind())
        list.push_back(ToNumber(each, element->kind()));
      return list;
    };
  }

  absl::StatusOr<Make> BindDict(const Part& dict, const c10::TypePtr& value_type) const {
    std::vector<std::pair<std::string, Make>> entries;
    for (const Part& part : dict.parts) {
      ABSL_ASSIGN_OR_RETURN(Make make, Bind(part, value_type));
      entries.emplace_back(part.key, std::move(make));
    }
    return [entries = std::move(entries), value_type](const Tensors& inputs) -> c10::IValue {
      c10::impl::GenericDict made(c10::StringType::get(), value_type);
      for (const auto& [key, make] : entries) made.insert(key, make(inputs));
      return made;
    };
  }

  absl::StatusOr<Make> BindSequence(const Part& sequence, const c10::TypePtr& type) const {
    const c10::TupleTypePtr tuple = type->cast<c10::TupleType>();
    const c10::FunctionSchema* const fields = tuple ? tuple->schema().get() : nullptr;
    std::vector<Make> elements(tuple ? tuple->elements().size() : sequence.parts.size());
    for (size_t i = 0; i < elements.size(); ++i) {
      const auto part = std::ranges::find_if(sequence.parts, [&](const Part& each) {
        return each.key == absl::StrCat(i) || (fields && each.key == fields->arguments()[i].name());
      });
      if (part == sequence.parts.end() || sequence.parts.size() != elements.size()) {
        return Invalid("forward() takes %s as %s, so its inputs must be named %s.0 to %s.%d",
                       type->repr_str(), Quote(sequence.path), sequence.path, sequence.path,
                       elements.size() - 1);
      }
      ABSL_ASSIGN_OR_RETURN(elements[i], Bind(*part, type->containedType(tuple ? i : 0)));
    }
    return [elements = std::move(elements), tuple, type](const Tensors& inputs) -> c10::IValue {
      std::vector<c10::IValue> values = MakeAll(elements, inputs);
      if (tuple) return c10::ivalue::Tuple::createNamed(std::move(values), tuple);
      c10::impl::GenericList list(type->containedType(0));
      for (c10::IValue& value : values) list.push_back(std::move(value));
      return list;
    };
  }

  const Signature& signature_;
};

}  // namespace

absl::StatusOr<MakeArguments> BindArguments(const c10::FunctionSchema& schema,
                                            const Signature& signature) {
  const std::span<const c10::Argument> declared = std::span(schema.arguments()).subspan(1);  // self
  std::vector<Part> parts;
  for (size_t input = 0; input < signature.inputs.size(); ++input) {
    Insert(parts, signature.inputs[input].spec.name, /*from=*/0, input);
  }
  const auto mismatch = [&](std::string_view detail) {
    const auto name = [](std::string* out, const c10::Argument& argument) {
      out->append(argument.name());
    };
    return Invalid("forward(%s) takes %d arguments, but the annotation's inputs make %d%s",
                   absl::StrJoin(declared, ", ", name), declared.size(), parts.size(), detail);
  };
  if (parts.size() > declared.size()) return mismatch("");

  std::vector<std::optional<size_t>> by_name(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto argument = std::ranges::find(declared, parts[i].key, &c10::Argument::name);
    if (argument != declared.end()) by_name[i] = argument - declared.begin();
  }
  const std::vector<size_t> places = PairInOrder(by_name, declared.size());
  std::vector<Make> arguments(declared.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(arguments[places[i]],
                          Binder(signature).Bind(parts[i], declared[places[i]].type()));
  }
  for (size_t place = 0; place < declared.size(); ++place) {
    if (arguments[place]) continue;
    const std::optional<c10::IValue>& fallback = declared[place].default_value();
    if (!fallback) return mismatch(absl::StrCat(", and none is ", Quote(declared[place].name())));
    arguments[place] = [value = *fallback](const Tensors&) { return value; };
  }
  return [arguments = std::move(arguments)](const Tensors& inputs) {
    return MakeAll(arguments, inputs);
  };
}

}  // namespace lengthwise
