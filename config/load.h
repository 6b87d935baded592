// Loading a model, and telling the log how it went.
#ifndef LENGTHWISE_CONFIG_LOAD_H_
#define LENGTHWISE_CONFIG_LOAD_H_

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "config/file_stamps.h"
#include "config/model_folder.h"
#include "core/model/model.h"

namespace lengthwise {

// "model 'minilm' version 1"
std::string Title(std::string_view name, std::string_view version);
std::string Title(const ModelFolder& folder);

// FindModels, with its warnings in the log, and an error if a model's folder is faulty.
absl::StatusOr<FoundModels> ListModels(const std::filesystem::path& directory);

// A folder's spec, and the stamps that its files had before they were read.
struct StampedSpec {
  static absl::StatusOr<StampedSpec> Read(const ModelFolder& folder);

  ModelSpec spec;
  std::vector<std::filesystem::path> files;
  std::vector<FileStamp> stamps;
};

struct LoadedFolder {
  std::unique_ptr<Model> model;
  std::vector<FileStamp> stamps;
  std::string fingerprint;  // Differs between two loads whose answers may differ.
};

// The model comes from the folder as it stood at one moment: a load during which any of its files
// changes is thrown away and tried again.
absl::StatusOr<LoadedFolder> LoadFolder(const ModelFolder& folder, const RuntimeOptions& options,
                                        const ModelLoader& loader);

}  // namespace lengthwise

#endif  // LENGTHWISE_CONFIG_LOAD_H_
