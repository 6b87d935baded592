// What a model folder says.
#ifndef LENGTHWISE_CORE_MODEL_SPEC_H_
#define LENGTHWISE_CORE_MODEL_SPEC_H_

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "core/grouping/batching.h"
#include "core/probing/check.h"
#include "core/probing/references.h"
#include "core/rows/owned_item.h"
#include "core/tasks/description.h"
#include "core/tasks/replay.h"
#include "lengthwise/annotation.h"

namespace lengthwise {

struct ModelSpec {
  Annotation annotation;
  std::vector<std::filesystem::path> modules;  // The first that fits this machine is used.
  BatchingSpec batching;
  CheckSpec check;
  std::vector<NamedTensors> examples;
  absl::StatusOr<std::vector<Reference>> references = std::vector<Reference>();
  Description description;
  std::optional<RecordedAnswers> answers;
  std::vector<std::string> aliases;  // More names that it answers to.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_SPEC_H_
