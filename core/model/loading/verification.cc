#include "core/model/loading/verification.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "core/base/status.h"
#include "core/probing/references.h"

namespace lengthwise {
namespace {

absl::StatusOr<ReferenceReport> Compare(const Verifier& verifier) {
  const ModelSpec& spec = verifier.spec;
  if (!spec.references.ok())
    return ReferenceReport{.unusable = {std::string(spec.references.status().message())}};
  return CompareWithReferences(spec.annotation.signature(), verifier.grid, *spec.references,
                               *verifier.runner, verifier.tolerance);
}

absl::Status Reproduces(const Verifier& verifier) {
  ABSL_ASSIGN_OR_RETURN(const ReferenceReport report, Compare(verifier));
  if (report.used == 0 && report.unusable.empty())
    return Invalid("the folder has no reference.jsonl to try it on");
  if (report.used == 0) return Invalid("%s", report.unusable.front());
  return report.worst.acceptable() ? absl::OkStatus() : Invalid("%s", report.worst.Describe());
}

// Compiled code may or may not work with another release of LibTorch; only trying it tells.
absl::Status VerifyUnderOtherTorch(const Verifier& verifier, const Package& package,
                                   const absl::Status& loaded) {
  const absl::Status works = loaded.ok() ? Reproduces(verifier) : loaded;
  const std::string skew = absl::StrCat("was compiled by PyTorch ", Quote(package.torch_version),
                                        ", and this is ", TorchVersion());
  if (!works.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        skew, ": ", works.message(), "; run lengthwise-export --recompile on the folder"));
  }
  verifier.warnings.push_back("the module " + skew + ", but it reproduces its references");
  return absl::OkStatus();
}

// Each item runs alone.
absl::StatusOr<ItemOutputs> RunEach(const Items& items, BatchRunner& runner) {
  ItemOutputs outputs(items.signature().outputs.size());
  for (size_t item = 0; item < items.size(); ++item) {
    Rows rows;
    for (const Row& row : items.RowsOf(item)) rows.push_back(&row);
    ABSL_RETURN_IF_ERROR(runner.Start(rows));
    ABSL_ASSIGN_OR_RETURN(const RowOutputs ran, runner.Finish());
    for (size_t output = 0; output < outputs.size(); ++output) {
      ABSL_ASSIGN_OR_RETURN(outputs[output].emplace_back(), items.Output(item, output, ran, 0));
    }
  }
  return outputs;
}

}  // namespace

absl::Status Verifier::VerifyModule(const Package& package, const absl::Status& loaded) const {
  if (package.FromOtherTorch()) return VerifyUnderOtherTorch(*this, package, loaded);
  if (!loaded.ok() || !package.IsExported()) return loaded;
  ABSL_ASSIGN_OR_RETURN(const ReferenceReport report, Compare(*this));
  if (!report.unusable.empty()) {
    warnings.push_back(absl::StrCat("the module was compared with only ", report.used,
                                    " of the answers in reference.jsonl; ",
                                    report.unusable.front()));
  }
  // The check tells of a model that is random.
  if (report.worst.acceptable() || !report.repeats) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "does not give the answers in reference.jsonl: ", report.worst.Describe(),
      package.graph ? "; export it again" : "; run lengthwise-export --recompile on the folder",
      ", or if you have replaced the module on purpose, delete that file"));
}

absl::Status Verifier::VerifyAnswers(const TaskPipeline& pipeline) const {
  if (!spec.answers) return absl::OkStatus();
  return spec.answers->Replay(pipeline, spec.annotation.signature(),
                              [&](const Items& items) { return RunEach(items, *runner); });
}

}  // namespace lengthwise
