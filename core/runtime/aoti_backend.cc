// Modules compiled by AOTInductor.
#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/version.h>

#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "core/runtime/archive.h"
#include "core/runtime/backend.h"
#include "core/runtime/embedded_weights.h"
#include "core/runtime/input_checks.h"

namespace lengthwise {
namespace {

using torch::inductor::AOTIModelPackageLoader;

// Lists each tensor of a serialised pytree by its dotted path through dicts.
void CollectKeys(const nlohmann::json& node, const std::string& path,
                 std::vector<std::string>& keys) {
  if (node.at("type").is_null()) return keys.push_back(path);
  const std::string type = node.at("type");
  const nlohmann::json& context = node.at("context");
  const bool keyed = (type.ends_with("dict") || type.ends_with("Dict")) && context.is_string();
  const nlohmann::json names =
      keyed ? nlohmann::json::parse(context.get<std::string>()) : nlohmann::json();
  const nlohmann::json& children = node.at("children_spec");
  for (size_t i = 0; i < children.size(); ++i) {
    const bool named = names.is_array() && i < names.size() && names[i].is_string();
    CollectKeys(children[i],
                named ? (path.empty() ? "" : path + ".") + names[i].get<std::string>() : path,
                keys);
  }
}

std::vector<std::string> KeysOf(const std::string& call_spec) {
  std::vector<std::string> keys;
  CollectKeys(nlohmann::json::parse(call_spec).at(1), "", keys);
  return keys;
}

// An older LibTorch loads only archives, and unpacks them in /tmp itself.
constexpr bool kLoadsFolders = TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14;

// Members are destroyed from the last to the first, which is the order that they need.
struct OpenPackage {
  InputChecks checks;
  std::string instruction_set;
  std::optional<EmbeddedWeights> weights;
  std::optional<ScratchFolder> unpacked;
  std::optional<AOTIModelPackageLoader> loader;
};

// What the package's own kernels chose. Empty if it has none.
std::string InstructionSetOf(const std::set<std::string>& libraries) {
  for (const std::string& path : libraries) {
    const std::unique_ptr<void, int (*)(void*)> library(
        dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD), dlclose);
    if (void* const ask = library ? dlsym(library.get(), "lengthwise_kernels_isa") : nullptr)
      return reinterpret_cast<const char* (*)()>(ask)();
  }
  return "";
}

absl::StatusOr<std::shared_ptr<OpenPackage>> Open(const Package& package,
                                                  const BackendOptions& options) {
  auto open = std::make_shared<OpenPackage>();
  std::filesystem::path source = package.file;
  if (kLoadsFolders) {
    ABSL_ASSIGN_OR_RETURN(ScratchFolder folder, ScratchFolder::Create());
    ABSL_RETURN_IF_ERROR(UnpackArchive(package.file, folder));
    source = open->unpacked.emplace(std::move(folder)).path();
  }
  // Loaders share static state while they are built.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const std::set<std::string> before = LoadedLibraries();
  // Single-threaded mode has no locks or CUDA events, which graph capture needs. Runners share
  // their weights.
  open->loader.emplace(source.string(), "model", /*run_single_threaded=*/options.callers == 1,
                       /*num_runners=*/options.callers,
                       options.device.is_cpu() ? -1 : options.device.index());
  // Meanwhile the host program may have loaded libraries of its own.
  std::set<std::string> libraries = LoadedLibraries();
  std::erase_if(libraries, [&](const std::string& path) {
    return kLoadsFolders ? !absl::StrContains(path, source.filename().string())
                         : before.contains(path);
  });
  open->weights.emplace(libraries);
  open->instruction_set = InstructionSetOf(libraries);
  // Then not even a process that is killed leaves it behind. A GPU reads its kernels later.
  if (options.device.is_cpu()) open->unpacked.reset();
  return open;
}

}  // namespace

absl::StatusOr<Backend> LoadAoti(const Package& package, const Signature& signature,
                                 const BackendOptions& options) {
  const c10::Device device = options.device;
  if (package.device != c10::DeviceTypeName(device.type(), /*lower_case=*/true)) {
    return Invalid("was compiled for %s, not for %s", Quote(package.device), device.str());
  }
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<OpenPackage> open, Open(package, options));
  const std::shared_ptr<AOTIModelPackageLoader> loader(open, &open->loader.value());
  const std::vector<std::string> call_spec = loader->get_call_spec();
  const std::vector<std::string> input_keys = KeysOf(call_spec.at(0));
  const std::vector<std::string> output_keys = KeysOf(call_spec.at(1));
  if (input_keys.size() != signature.inputs.size() ||
      output_keys.size() != signature.outputs.size()) {
    return Invalid(
        "takes %d tensors and returns %d, but the annotation lists %d inputs and %d outputs",
        input_keys.size(), output_keys.size(), signature.inputs.size(), signature.outputs.size());
  }

  Backend backend{.device = device, .capturable = true, .instruction_set = open->instruction_set};
  for (const auto& [name, type] : loader->get_runner()->getConstantNamesToDtypes()) {
    backend.precision = Coarser(backend.precision, static_cast<c10::ScalarType>(type));
  }
  backend.tensors = [loader] {
    Tensors tensors;
    for (const auto& [name, tensor] :
         loader->get_runner()->extract_constants_map(/*use_inactive=*/false))
      tensors.push_back(tensor);
    return tensors;
  };
  backend.forward = [open, loader, input_leaves = PairWithLeaves(input_keys, signature.inputs),
                     output_leaves =
                         PairWithLeaves(output_keys, signature.outputs)](const Tensors& inputs) {
    Tensors flat;
    flat.reserve(inputs.size());
    for (const size_t leaf : input_leaves) flat.push_back(inputs[leaf].contiguous());
    Tensors returned = loader->run(flat);
    open->checks.NoteRun();
    if (returned.size() != output_leaves.size()) return returned;
    Tensors outputs(returned.size());
    for (size_t i = 0; i < returned.size(); ++i) outputs[output_leaves[i]] = std::move(returned[i]);
    return outputs;
  };
  return backend;
}

}  // namespace lengthwise
