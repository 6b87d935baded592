// Loading a model, and telling the log how it went.
#ifndef LENGTHWISE_SERVING_LOAD_H_
#define LENGTHWISE_SERVING_LOAD_H_

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "config/model_folder.h"
#include "core/runtime/model.h"

namespace lengthwise {

// "model 'minilm' version 1"
std::string Title(std::string_view name, std::string_view version);
std::string Title(const ModelFolder& folder);

// FindModels, with a warning for each folder that it skips, and an error if one is faulty.
absl::StatusOr<std::vector<ModelFolder>> ListModels(const std::filesystem::path& directory);

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const ModelFolder& folder, ModelSpec spec,
                                                 const RuntimeOptions& options);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVING_LOAD_H_
