#include "lengthwise/module.h"

#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/base/catching.h"
#include "core/base/status.h"
#include "core/grouping/partition.h"
#include "core/padding/padders.h"
#include "core/padding/tensors.h"
#include "core/rows/item.h"
#include "core/runtime/module_state.h"
#include "core/runtime/staged_runner.h"

namespace lengthwise {
namespace {

absl::StatusOr<OwnedItem> ToItem(const Signature& signature, const TensorTree& tree) {
  NamedTensors tensors;
  for (const auto& [name, tensor] : tree) {
    ABSL_RETURN_IF_ERROR(About("input " + Quote(name), ViewOf(tensor).status()));
    const auto leaf = std::ranges::find_if(signature.inputs, [&](const Leaf& input) {
      return input.spec.name == name || (name.empty() && input.required());
    });
    tensors.push_back({.name = leaf == signature.inputs.end() ? name : leaf->spec.wire_name,
                       .tensor = ToHostTensor(*ViewOf(tensor.cpu()))});
  }
  return OwnedItem::Create(signature, std::move(tensors));
}

// `first` is where the request's rows start in `batch`.
absl::StatusOr<TensorTree> ToTree(const Signature& signature, const Request& request,
                                  const RowOutputs& batch, size_t first) {
  RowOutputs own(request.rows().size(), batch.outputs());
  for (size_t row = 0; row < own.rows(); ++row)
    std::ranges::copy(batch[first + row], own[row].begin());
  TensorTree tree;
  for (size_t output = 0; output < own.outputs(); ++output) {
    ABSL_ASSIGN_OR_RETURN(const HostTensor reply, request.Reply(output, own));
    tree[signature.outputs[output].spec.name] = ToTensor(ViewOf(reply));
  }
  return tree;
}

absl::StatusOr<std::vector<TensorTree>> RunItems(const AnnotatedModule::State& module,
                                                 std::span<const TensorTree> trees) {
  const Signature& signature = module.annotation().signature();
  std::vector<OwnedItem> items;
  for (const TensorTree& tree : trees) {
    absl::StatusOr<OwnedItem> item = ToItem(signature, tree);
    if (!item.ok()) return About(absl::StrCat("item ", items.size()), item.status());
    items.push_back(*std::move(item));
  }
  const Backend backend{.forward = [&](const Tensors& inputs) { return module.Forward(inputs); }};
  StagedRunner runner(signature, ShapeGrid::Exact(signature),
                      MakeCpuExecutor(backend, std::nullopt), module.fillers());
  std::vector<TensorTree> results(items.size());
  const auto key_of = [&](int64_t item) { return items[item].first_row().key; };
  for (const std::vector<int64_t>& group : GroupByKey(std::ssize(items), key_of)) {
    std::vector<const Row*> rows;
    for (const int64_t item : group) {
      for (const Row& row : items[item].request().rows()) rows.push_back(&row);
    }
    ABSL_RETURN_IF_ERROR(runner.Start(rows));
    ABSL_ASSIGN_OR_RETURN(const RowOutputs outputs, runner.Finish());
    size_t first = 0;
    for (const int64_t item : group) {
      ABSL_ASSIGN_OR_RETURN(results[item],
                            ToTree(signature, items[item].request(), outputs, first));
      first += items[item].request().rows().size();
    }
  }
  return results;
}

absl::StatusOr<Backend> LoadFile(const std::filesystem::path& file, const Signature& signature,
                                 c10::Device device) {
  ABSL_ASSIGN_OR_RETURN(const Package package, Package::Inspect(file));
  ABSL_RETURN_IF_ERROR(package.CheckProcessor());
  return LoadBackend(package, signature, {.device = device});
}

}  // namespace

Tensors AnnotatedModule::State::Forward(Tensors inputs) const {
  const std::scoped_lock lock(running_);
  const c10::InferenceMode inference;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!annotation_.signature().inputs[i].stays_on_host())
      inputs[i] = inputs[i].to(backend_.device);
  }
  return backend_.forward(inputs);
}

absl::StatusOr<AnnotatedModule> AnnotatedModule::Load(const std::filesystem::path& file,
                                                      Annotation annotation) {
  return Load(file, std::move(annotation), Options());
}

absl::StatusOr<AnnotatedModule> AnnotatedModule::Load(const std::filesystem::path& file,
                                                      Annotation annotation,
                                                      const Options& options) {
  absl::StatusOr<Backend> backend = LoadFile(file, annotation.signature(), options.device);
  if (!backend.ok()) return About(file.string(), backend.status());
  return FromFunction(std::move(backend->forward), std::move(annotation), options);
}

absl::StatusOr<AnnotatedModule> AnnotatedModule::FromFunction(Function function,
                                                              Annotation annotation) {
  return FromFunction(std::move(function), std::move(annotation), Options());
}

absl::StatusOr<AnnotatedModule> AnnotatedModule::FromFunction(Function function,
                                                              Annotation annotation,
                                                              const Options& options) {
  if (!function) return Invalid("the module's function is empty");
  ABSL_ASSIGN_OR_RETURN(std::vector<GapFiller> fillers,
                        MakeFillers(annotation.signature(), options.padders));
  return AnnotatedModule(std::make_shared<const State>(
      std::move(annotation), Backend{.forward = std::move(function), .device = options.device},
      std::move(fillers)));
}

const Annotation& AnnotatedModule::annotation() const { return state_->annotation(); }

absl::StatusOr<std::vector<TensorTree>> AnnotatedModule::Run(
    std::span<const TensorTree> items) const {
  return Catching([&] { return RunItems(*state_, items); });
}

}  // namespace lengthwise
