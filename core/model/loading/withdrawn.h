// Packages that an earlier release made, and that are known to compute wrongly.
#ifndef LENGTHWISE_CORE_MODEL_LOADING_WITHDRAWN_H_
#define LENGTHWISE_CORE_MODEL_LOADING_WITHDRAWN_H_

#include "absl/status/status.h"

#include "core/runtime/package.h"

namespace lengthwise {

// FailedPrecondition, naming the migration, for one of those.
absl::Status CheckNotWithdrawn(const Package& package);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_LOADING_WITHDRAWN_H_
