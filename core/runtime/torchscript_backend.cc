// Modules saved by TorchScript.
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/serialization/import.h>

#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/base/status.h"
#include "core/runtime/backend.h"
#include "core/runtime/torchscript_arguments.h"

namespace lengthwise {
namespace {

std::string Below(const std::string& path, const std::string& key) {
  return path.empty() ? key : absl::StrCat(path, ".", key);
}

void Flatten(const c10::IValue& value, const std::string& path, Tensors& tensors,
             std::vector<std::string>& keys) {
  if (value.isTensor()) {
    tensors.push_back(value.toTensor());
    keys.push_back(path);
  } else if (value.isTuple() && value.toTupleRef().type()->schema() != nullptr) {
    const auto& fields = value.toTupleRef().type()->schema()->arguments();
    for (size_t i = 0; i < fields.size(); ++i) {
      Flatten(value.toTupleRef().elements()[i], Below(path, fields[i].name()), tensors, keys);
    }
  } else if (value.isTuple() || value.isList()) {
    const c10::ArrayRef<c10::IValue> elements =
        value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
    for (const c10::IValue& element : elements) Flatten(element, path, tensors, keys);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      const std::string key = entry.key().isString() ? entry.key().toStringRef() : "";
      Flatten(entry.value(), Below(path, key), tensors, keys);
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
  ABSL_ASSIGN_OR_RETURN(MakeArguments make_arguments,
                        BindArguments(method->function().getSchema(), signature));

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
  backend.forward = [method = *method, module, make_arguments = std::move(make_arguments),
                     optimize = options.optimize, &signature](const Tensors& inputs) {
    const torch::jit::GraphOptimizerEnabledGuard optimizer(optimize);
    return Unwrap(method(make_arguments(inputs)), signature);
  };
  return backend;
}

}  // namespace lengthwise
