// Whether a package that has loaded gives the answers that its folder has on record.
#ifndef LENGTHWISE_CORE_MODEL_LOADING_VERIFICATION_H_
#define LENGTHWISE_CORE_MODEL_LOADING_VERIFICATION_H_

#include <string>
#include <vector>

#include "absl/status/status.h"

#include "core/engine/batch_runner.h"
#include "core/model/spec.h"
#include "core/runtime/package.h"

namespace lengthwise {

// The errors name the fix.
struct Verifier {
  // The module against reference.jsonl. Its kernels are chosen as it loads, and so may be ones that
  // the export never ran. `loaded` is how loading went, since under another PyTorch that may fail.
  absl::Status VerifyModule(const Package& package, const absl::Status& loaded) const;

  // All that is done around the module, against answers.jsonl.
  absl::Status VerifyAnswers(const TaskPipeline& pipeline) const;

  const ModelSpec& spec;
  const ShapeGrid& grid;  // The runner's, which pads no more than the annotation asks.
  BatchRunner* runner;    // Null if the package has not loaded.
  double tolerance;
  std::vector<std::string>& warnings;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_LOADING_VERIFICATION_H_
