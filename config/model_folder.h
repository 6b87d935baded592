// Finding and reading model folders.
#ifndef LENGTHWISE_CONFIG_MODEL_FOLDER_H_
#define LENGTHWISE_CONFIG_MODEL_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "core/model/spec.h"

namespace lengthwise {

// One version of one model.
struct ModelFolder {
  std::string name;
  int64_t version = 1;
  std::filesystem::path folder;  // Holds the module.
  std::filesystem::path yaml;    // In `folder`, or above it if the versions share one.
};

// Where a model or a version may be on its way, or out of reach for now.
struct IncompleteFolder {
  std::string name;
  std::optional<int64_t> version;
  absl::Status why;
};

struct FoundModels {
  std::vector<ModelFolder> models;             // By name, then by version.
  std::map<std::string, absl::Status> faulty;  // Models whose folders are laid out wrongly.
  std::vector<IncompleteFolder> incomplete;
  std::vector<std::string> warnings;  // Each names something that was skipped, or is out of place.
  std::optional<std::string> own_name;  // If the directory is itself a model.
  bool nested = false;                  // Whether it found a folder of models.
};

// `directory` is a model's folder, or a folder of those. It must hold a model, if only a faulty
// one. If it has been found `nested` before, not even a model.yaml at its top hides the others.
absl::StatusOr<FoundModels> FindModels(const std::filesystem::path& directory, bool nested = false);

// Reads model.yaml, and examples.jsonl and reference.jsonl if they exist. An error gives the file,
// the line and the likely fix.
absl::StatusOr<ModelSpec> ReadModel(const ModelFolder& model);

// Lays `text`, which has keys of model.yaml's `batching` in YAML or JSON, over the folder's own.
absl::Status OverrideBatching(const std::string& text, ModelSpec& spec);

// The files of fixed names that a load reads, or would read if they existed.
std::vector<std::filesystem::path> SpecFiles(const ModelFolder& model);

}  // namespace lengthwise

#endif  // LENGTHWISE_CONFIG_MODEL_FOLDER_H_
