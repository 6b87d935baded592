#include "core/runtime/staged_runner.h"

#include <c10/core/InferenceMode.h>

#include <utility>

#include "absl/status/status_macros.h"

#include "core/base/catching.h"
#include "core/padding/tensors.h"

namespace lengthwise {

StagedRunner::StagedRunner(const Signature& signature, ShapeGrid grid,
                           std::shared_ptr<Executor> executor, std::vector<GapFiller> fillers)
    : signature_(signature),
      grid_(std::move(grid)),
      executor_(std::move(executor)),
      fillers_(std::move(fillers)),
      staged_inputs_(executor_->MakeStaging()),
      staged_outputs_(executor_->MakeStaging()) {
  fillers_.resize(signature.inputs.size());
}

absl::Status StagedRunner::Start(std::span<const Row* const> rows) {
  outputs_.clear();
  collation_.emplace(signature_, grid_, rows);
  ABSL_ASSIGN_OR_RETURN(const Tensors inputs, Catching([&] { return Stage(); }));
  ABSL_ASSIGN_OR_RETURN(pending_, executor_->Start(inputs, staged_outputs_));
  return absl::OkStatus();
}

absl::StatusOr<Tensors> StagedRunner::Stage() {
  const c10::InferenceMode inference;
  Tensors inputs;
  inputs.reserve(signature_.inputs.size());
  for (size_t i = 0; i < signature_.inputs.size(); ++i) {
    const Dims dims = DimsOf(collation_->InputForm(i));
    inputs.push_back(staged_inputs_.Get(i, ToScalarType(signature_.inputs[i].spec.dtype),
                                        {dims.data(), dims.size()}));
    ABSL_RETURN_IF_ERROR(collation_->Collate(i, MutableViewOf(inputs.back()), fillers_[i]));
  }
  return inputs;
}

absl::StatusOr<RowOutputs> StagedRunner::Finish() {
  ABSL_ASSIGN_OR_RETURN(outputs_, std::exchange(pending_, nullptr)());
  return Catching([&] { return SplitTensors(signature_, *collation_, outputs_); });
}

absl::StatusOr<RowOutputs> SplitTensors(const Signature& signature, Collation& collation,
                                        Tensors& outputs) {
  absl::InlinedVector<View, 2> views(outputs.size());
  for (size_t i = 0; i < outputs.size() && outputs.size() == signature.outputs.size(); ++i) {
    if (outputs[i].defined() && !outputs[i].is_cpu()) outputs[i] = outputs[i].cpu();
    absl::StatusOr<View> view = ViewOf(outputs[i]);
    if (!view.ok()) {
      return absl::InternalError(
          absl::StrCat(signature.outputs[i].entry.subject, ": ", view.status().message()));
    }
    views[i] = *std::move(view);
  }
  return collation.Split(views);
}

}  // namespace lengthwise
