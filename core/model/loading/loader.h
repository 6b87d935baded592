// Loads a model through LibTorch.
#ifndef LENGTHWISE_CORE_MODEL_LOADING_LOADER_H_
#define LENGTHWISE_CORE_MODEL_LOADING_LOADER_H_

#include <memory>

#include "absl/status/statusor.h"

#include "core/model/model.h"

namespace lengthwise {

// Takes seconds: it runs the module to warm it up, time it and check it. An error names the file or
// the shape at fault, and the fix.
absl::StatusOr<std::unique_ptr<Model>> LoadModel(ModelSpec spec, const RuntimeOptions& options);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_LOADING_LOADER_H_
