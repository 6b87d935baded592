// Modules saved by TorchScript.
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/serialization/import.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_join.h"

#include "core/base/status.h"
#include "core/runtime/backend.h"

namespace lengthwise {
namespace {

// An argument of forward(): one input, or a dict of them.
struct Argument {
  std::string key;
  size_t input = 0;
  std::vector<Argument> entries;  // Empty unless it is a dict.
};

void Insert(std::vector<Argument>& arguments, std::string_view name, size_t input) {
  const size_t dot = name.find('.');
  auto argument = std::ranges::find(arguments, name.substr(0, dot), &Argument::key);
  if (argument == arguments.end()) {
    argument =
        arguments.insert(argument, {.key = std::string(name.substr(0, dot)), .input = input});
  }
  if (dot != std::string_view::npos) Insert(argument->entries, name.substr(dot + 1), input);
}

// `type` is what forward() declares for it.
c10::IValue Build(const Argument& argument, const c10::TypePtr& type, const Tensors& inputs) {
  if (argument.entries.empty()) return inputs[argument.input];
  const auto* const dict_type = type->castRaw<c10::DictType>();
  TORCH_CHECK(dict_type != nullptr, "the dots in the inputs' names make '", argument.key,
              "' a dict, but forward() takes ", type->repr_str());
  c10::impl::GenericDict dict(c10::StringType::get(), dict_type->getValueType());
  for (const Argument& entry : argument.entries) {
    dict.insert(entry.key, Build(entry, dict_type->getValueType(), inputs));
  }
  return dict;
}

void Flatten(const c10::IValue& value, const std::string& path, Tensors& tensors,
             std::vector<std::string>& keys) {
  if (value.isTensor()) {
    tensors.push_back(value.toTensor());
    keys.push_back(path);
  } else if (value.isTuple() || value.isList()) {
    const c10::ArrayRef<c10::IValue> elements =
        value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
    for (const c10::IValue& element : elements) Flatten(element, path, tensors, keys);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      const std::string key = entry.key().isString() ? entry.key().toStringRef() : "";
      Flatten(entry.value(), path.empty() ? key : absl::StrCat(path, ".", key), tensors, keys);
    }
  } else {
    TORCH_CHECK(value.isNone(), "forward() must return tensors, but returned a ", value.tagKind());
  }
}

Tensors Unwrap(const c10::IValue& returned, const Signature& signature) {
  if (returned.isTensor()) return {returned.toTensor()};
  Tensors flat;
  std::vector<std::string> keys;
  Flatten(returned, "", flat, keys);
  const std::vector<size_t> leaves = PairWithLeaves(keys, signature.outputs);
  Tensors outputs(flat.size());
  for (size_t i = 0; i < flat.size(); ++i) outputs[leaves[i]] = std::move(flat[i]);
  return outputs;
}

absl::Status CheckArity(const std::vector<c10::Argument>& declared, size_t given) {
  const auto required = std::ranges::count_if(
      declared, [](const c10::Argument& argument) { return !argument.default_value(); });
  if (std::cmp_greater_equal(given, required) && given <= declared.size()) return absl::OkStatus();
  const auto name = [](std::string* out, const c10::Argument& argument) {
    out->append(argument.name());
  };
  return Invalid("forward(%s) takes %d arguments, but the annotation's inputs make %d",
                 absl::StrJoin(declared, ", ", name), declared.size(), given);
}

bool SetsAttributes(const torch::jit::Method& method) {
  const std::shared_ptr<torch::jit::Graph> graph = method.graph()->copy();
  torch::jit::Inline(*graph);
  // Objects that forward() makes for itself are no state, but telling them apart is not worth it.
  return !torch::jit::findAllNodes(*graph, c10::prim::SetAttr, /*recurse=*/true).empty();
}

}  // namespace

absl::StatusOr<Backend> LoadTorchScript(const Package& package, const Signature& signature,
                                        const BackendOptions& options) {
  torch::jit::Module module = torch::jit::load(package.file.string(), options.device);
  if (module.hasattr("training")) module.eval();  // A frozen module has no such attribute.
  const std::optional<torch::jit::Method> method = module.find_method("forward");
  if (!method) return Invalid("has no forward method");
  std::vector<c10::Argument> declared = method->function().getSchema().arguments();
  declared.erase(declared.begin());  // self

  std::vector<Argument> arguments;
  for (size_t input = 0; input < signature.inputs.size(); ++input) {
    Insert(arguments, signature.inputs[input].spec.name, input);
  }
  if (absl::Status arity = CheckArity(declared, arguments.size()); !arity.ok()) return arity;

  Backend backend{.sets_attributes = SetsAttributes(*method), .device = options.device};
  backend.tensors = [module] {
    Tensors tensors;
    for (const c10::IValue& value : module.attributes()) {
      c10::IValue::HashAliasedIValues parts;
      if (!value.isObject()) value.getSubValues(parts);
      for (const c10::IValue& part : parts) {
        if (part.isTensor()) tensors.push_back(part.toTensor());
      }
    }
    return tensors;
  };
  for (const at::Tensor& weight : module.parameters()) {
    backend.precision = Coarser(backend.precision, weight.scalar_type());
  }
  backend.forward = [method = *method, module, arguments, declared, optimize = options.optimize,
                     &signature](const Tensors& inputs) {
    const torch::jit::GraphOptimizerEnabledGuard optimizer(optimize);
    std::vector<c10::IValue> stack;
    stack.reserve(arguments.size() + 1);
    for (size_t i = 0; i < arguments.size(); ++i) {
      stack.push_back(Build(arguments[i], declared[i].type(), inputs));
    }
    return Unwrap(method(std::move(stack)), signature);
  };
  return backend;
}

}  // namespace lengthwise
