// The engine's BatchRunner: Collate into reused buffers, execute, Split.
#ifndef LENGTHWISE_CORE_RUNTIME_STAGED_RUNNER_H_
#define LENGTHWISE_CORE_RUNTIME_STAGED_RUNNER_H_

#include <memory>
#include <optional>
#include <vector>

#include "core/engine/batch_runner.h"
#include "core/padding/collation.h"
#include "core/runtime/executor.h"
#include "core/runtime/staging.h"

namespace lengthwise {

class StagedRunner final : public BatchRunner {
 public:
  // `signature` must outlive it. `fillers` is empty, or has one entry for each input.
  StagedRunner(const Signature& signature, ShapeGrid grid, std::shared_ptr<Executor> executor,
               std::vector<GapFiller> fillers = {});

  void UseCores(int cores) override { executor_->UseThreads(cores); }
  absl::Status Start(std::span<const Row* const> rows) override;
  absl::StatusOr<RowOutputs> Finish() override;

 private:
  absl::StatusOr<Tensors> Stage();

  const Signature& signature_;
  ShapeGrid grid_;
  std::shared_ptr<Executor> executor_;
  std::vector<GapFiller> fillers_;
  Staging staged_inputs_;
  Staging staged_outputs_;

  // Of the latest batch.
  std::optional<Collation> collation_;
  Executor::Pending pending_;
  Tensors outputs_;
};

// Splits a module's outputs, wherever they are: the result points into `outputs`, which may be
// moved to the host first, or into `collation`.
absl::StatusOr<RowOutputs> SplitTensors(const Signature& signature, Collation& collation,
                                        Tensors& outputs);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_STAGED_RUNNER_H_
