// Answers recorded at export, which show whether a package still works on this machine.
#ifndef LENGTHWISE_CORE_PROBING_REFERENCES_H_
#define LENGTHWISE_CORE_PROBING_REFERENCES_H_

#include <span>
#include <string>
#include <vector>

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

struct ReferenceReport {
  int used = 0;
  std::vector<std::string> unusable;  // Why each of the others could not be tried.
  Difference worst;                   // Of those that were.
  bool repeats = true;                // Whether the model gives its own answers twice.
};

// A reference is unusable if an edit of the annotation has made it illegal, or if `grid` or the
// annotation would pad or cut it. Fails only if the device is lost.
absl::StatusOr<ReferenceReport> CompareWithReferences(const Signature& signature,
                                                      const ShapeGrid& grid,
                                                      std::span<const Reference> references,
                                                      BatchRunner& runner, double tolerance);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_PROBING_REFERENCES_H_
