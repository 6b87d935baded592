// Answers recorded at export, which show whether a package still works on this machine.
#ifndef LENGTHWISE_CORE_PROBING_REFERENCES_H_
#define LENGTHWISE_CORE_PROBING_REFERENCES_H_

#include <optional>
#include <span>

#include "absl/status/statusor.h"

#include "core/engine/batch_runner.h"
#include "core/grouping/shape_grid.h"
#include "core/probing/comparison.h"
#include "core/rows/owned_item.h"

namespace lengthwise {

// An input, and what the original model answered.
struct Reference {
  NamedTensors inputs;
  NamedTensors outputs;
};

// Whether there is at least one reference, and the model reproduces each.
absl::Status CheckReferences(const Signature& signature, std::span<const Reference> references,
                             BatchRunner& runner, double tolerance);

// Looks only for answers that are far off, as from the wrong weights or a faulty kernel. Another
// processor's rounding is not enough. It leaves out references that an edit of the annotation has
// made illegal, or that `grid` or the annotation would pad or cut, and is silent about a model that
// does not even repeat its own answers.
absl::StatusOr<std::optional<Difference>> FindGrossError(const Signature& signature,
                                                         const ShapeGrid& grid,
                                                         std::span<const Reference> references,
                                                         BatchRunner& runner, double tolerance);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_PROBING_REFERENCES_H_
