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
#include "core/rows/owned_item.h"
#include "core/rows/stack.h"
#include "core/runtime/module_state.h"
#include "core/runtime/staged_runner.h"

namespace lengthwise {
namespace {

absl::StatusOr<NamedTensors> ToNamedTensors(const Signature& signature, const TensorTree& tree) {
  NamedTensors tensors;
  for (const auto& [name, tensor] : tree) {
    ABSL_RETURN_IF_ERROR(About("input " + Quote(name), ViewOf(tensor).status()));
    const auto leaf = std::ranges::find_if(signature.inputs, [&](const Leaf& input) {
      return input.spec.name == name || (name.empty() && input.required());
    });
    tensors.push_back({.name = leaf == signature.inputs.end() ? name : leaf->spec.wire_name,
                       .tensor = ToHostTensor(*ViewOf(tensor.cpu()))});
  }
  return tensors;
}

// Runs items on the caller's thread, in one batch for each key.
class DirectRun {
 public:
  explicit DirectRun(const AnnotatedModule::State& module)
      : signature_(module.annotation().signature()),
        items_(signature_),
        runner_(
            signature_, ShapeGrid::Exact(signature_),
            MakeCpuExecutor(
                {.forward = [&module](const Tensors& inputs) { return module.Forward(inputs); }},
                std::nullopt),
            module.fillers()) {}

  absl::StatusOr<std::vector<TensorTree>> Run(std::span<const TensorTree> trees) && {
    for (size_t item = 0; item < trees.size(); ++item) {
      ABSL_RETURN_IF_ERROR(About(absl::StrCat("item ", item), Add(trees[item])));
    }
    std::vector<TensorTree> results(trees.size());
    const auto key_of = [&](int64_t item) { return items_.RowsOf(item).front().key; };
    for (const std::vector<int64_t>& group : GroupByKey(std::ssize(trees), key_of)) {
      std::vector<const Row*> rows;
      for (const int64_t item : group) {
        for (const Row& row : items_.RowsOf(item)) rows.push_back(&row);
      }
      ABSL_RETURN_IF_ERROR(runner_.Start(rows));
      ABSL_ASSIGN_OR_RETURN(const RowOutputs outputs, runner_.Finish());
      size_t first = 0;
      for (const int64_t item : group) {
        ABSL_ASSIGN_OR_RETURN(results[item], ToTree(item, outputs, first));
        first += items_.RowsOf(item).size();
      }
    }
    return results;
  }

 private:
  absl::Status Add(const TensorTree& tree) {
    ABSL_ASSIGN_OR_RETURN(tensors_.emplace_back(), ToNamedTensors(signature_, tree));
    ABSL_ASSIGN_OR_RETURN(Stack stack, Stack::OfOne(AsSent(tensors_.back()), items_));
    stacks_.push_back(std::move(stack));
    return absl::OkStatus();
  }

  absl::StatusOr<TensorTree> ToTree(size_t item, const RowOutputs& outputs, size_t first) const {
    TensorTree tree;
    for (size_t output = 0; output < outputs.outputs(); ++output) {
      ABSL_ASSIGN_OR_RETURN(HostTensor tensor, items_.Output(item, output, outputs, first));
      ABSL_ASSIGN_OR_RETURN(tensor, stacks_[item].Restack(output, {&tensor, 1}));
      tree[signature_.outputs[output].spec.name] = ToTensor(ViewOf(tensor));
    }
    return tree;
  }

  const Signature& signature_;
  std::vector<NamedTensors> tensors_;
  std::vector<Stack> stacks_;
  Items items_;
  StagedRunner runner_;
};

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
  return Catching([&] { return DirectRun(*state_).Run(items); });
}

}  // namespace lengthwise
