// Which of a folder's modules runs, and on which devices.
#ifndef LENGTHWISE_CORE_MODEL_LOADING_PLACEMENT_H_
#define LENGTHWISE_CORE_MODEL_LOADING_PLACEMENT_H_

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "core/model/options.h"
#include "core/runtime/package.h"

namespace lengthwise {

struct Placement {
  Package package;
  std::vector<int> gpus;                 // Empty: the CPU.
  std::vector<std::string> passed_over;  // Why each earlier module does not fit.
};

// The first of `modules` that fits this machine and `options`. An error says why each does not.
absl::StatusOr<Placement> Place(std::span<const std::filesystem::path> modules,
                                const RuntimeOptions& options);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_LOADING_PLACEMENT_H_
