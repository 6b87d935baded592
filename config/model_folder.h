// Finding and reading model folders.
#ifndef LENGTHWISE_CONFIG_MODEL_FOLDER_H_
#define LENGTHWISE_CONFIG_MODEL_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "core/runtime/model.h"

namespace lengthwise {

// One version of one model.
struct ModelFolder {
  std::string name;
  int64_t version = 1;
  std::filesystem::path folder;  // Holds the module.
  std::filesystem::path yaml;    // In `folder`, or above it if the versions share one.
};

struct FoundModels {
  std::vector<ModelFolder> models;             // By name, then by version.
  std::map<std::string, absl::Status> faulty;  // Models whose folders are laid out wrongly.
  std::vector<std::filesystem::path> skipped;  // Folders beside them that hold no model.
};

// `directory` is a model's folder, or a folder of those. It must hold a model, if only a faulty
// one.
absl::StatusOr<FoundModels> FindModels(const std::filesystem::path& directory);

// Reads model.yaml, and examples.jsonl and reference.jsonl if they exist. An error gives the file,
// the line and the likely fix.
absl::StatusOr<ModelSpec> ReadModel(const ModelFolder& model);

// Every file that loading it reads, or would read if it existed.
std::vector<std::filesystem::path> FilesOf(const ModelFolder& model, const ModelSpec& spec);

}  // namespace lengthwise

#endif  // LENGTHWISE_CONFIG_MODEL_FOLDER_H_
