// Answers recorded at export, which show whether a package still works on this machine.
#ifndef LENGTHWISE_CORE_PROBING_REFERENCES_H_
#define LENGTHWISE_CORE_PROBING_REFERENCES_H_

#include <span>

#include "absl/status/status.h"

#include "core/engine/batch_runner.h"
#include "core/rows/item.h"

namespace lengthwise {

// An input, and what the original model answered.
struct Reference {
  NamedTensors inputs;
  NamedTensors outputs;
};

// Whether there is at least one reference, and the model reproduces each.
absl::Status CheckReferences(const Signature& signature, std::span<const Reference> references,
                             BatchRunner& runner, double tolerance);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_PROBING_REFERENCES_H_
