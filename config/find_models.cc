#include <algorithm>
#include <map>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

#include "config/model_folder.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kYaml = "model.yaml";

// Sorted, and without hidden entries, such as those that Kubernetes keeps in a mounted volume.
std::vector<fs::path> List(const fs::path& directory) {
  std::vector<fs::path> entries;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(directory, fs::directory_options::skip_permission_denied)) {
    if (!entry.path().filename().string().starts_with('.')) entries.push_back(entry.path());
  }
  std::ranges::sort(entries);
  return entries;
}

bool HasYaml(const fs::path& folder) {
  std::error_code unreadable;
  return fs::exists(folder / kYaml, unreadable);
}

bool HoldsModule(const fs::path& folder) {
  return std::ranges::any_of(List(folder), [](const fs::path& file) {
    return file.extension() == ".pt2" || file.extension() == ".pt";
  });
}

absl::Status CheckYamlName(const fs::path& folder) {
  for (const fs::path& file : List(folder)) {
    const std::string name = absl::AsciiStrToLower(file.filename().string());
    if (!HasYaml(folder) && (name == "model.yml" || name == kYaml)) {
      return Invalid("%s: rename it to %s", file.string(), kYaml);
    }
  }
  return absl::OkStatus();
}

// Empty if `folder` is not a model's.
absl::StatusOr<std::vector<ModelFolder>> VersionsIn(const fs::path& folder,
                                                    const std::string& name) {
  ABSL_RETURN_IF_ERROR(CheckYamlName(folder));
  std::map<int64_t, ModelFolder> versions;
  for (const fs::path& child : List(folder)) {
    const std::string digits = child.filename().string();
    int64_t version = 0;
    if (!fs::is_directory(child) || !std::ranges::all_of(digits, absl::ascii_isdigit) ||
        !absl::SimpleAtoi(digits, &version)) {
      continue;
    }
    ABSL_RETURN_IF_ERROR(CheckYamlName(child));
    if (!HasYaml(child) && !HasYaml(folder)) continue;
    const ModelFolder model{.name = name,
                            .version = version,
                            .folder = child,
                            .yaml = (HasYaml(child) ? child : folder) / kYaml};
    if (!versions.emplace(version, model).second) {
      return Invalid("%s: two folders are version %d; keep one", folder.string(), version);
    }
  }
  if (HasYaml(folder) && (versions.empty() || HoldsModule(folder))) {
    const ModelFolder model{.name = name, .version = 1, .folder = folder, .yaml = folder / kYaml};
    if (!versions.emplace(1, model).second) {
      return Invalid("%s: both it and its folder 1 hold version 1; keep one", folder.string());
    }
  }
  std::vector<ModelFolder> models;
  models.reserve(versions.size());
  for (auto& [version, model] : versions) models.push_back(std::move(model));
  return models;
}

absl::StatusOr<FoundModels> Find(const fs::path& directory) {
  if (!fs::is_directory(directory)) {
    return absl::NotFoundError(
        absl::StrCat(directory.string(), fs::exists(directory)
                                             ? " is a file; name the folder that holds model.yaml"
                                             : " does not exist"));
  }
  // Not through links, so that a model keeps the name that it was given.
  const fs::path named = (fs::absolute(directory) / "").lexically_normal().parent_path();
  FoundModels found;
  ABSL_ASSIGN_OR_RETURN(found.models, VersionsIn(directory, named.filename().string()));
  if (!found.models.empty()) return found;
  for (const fs::path& child : List(directory)) {
    if (!fs::is_directory(child)) continue;
    const std::string name = child.filename().string();
    const absl::StatusOr<std::vector<ModelFolder>> versions = VersionsIn(child, name);
    if (!versions.ok()) {
      found.faulty[name] = versions.status();
    } else if (versions->empty()) {
      found.skipped.push_back(child);
    } else {
      found.models.insert(found.models.end(), versions->begin(), versions->end());
    }
  }
  if (!found.models.empty() || !found.faulty.empty()) return found;
  return absl::NotFoundError(absl::StrCat(
      "there is no model.yaml in ", directory.string(),
      " or in the folders inside it; make a model folder with: lengthwise-export NAME DIR"));
}

}  // namespace

absl::StatusOr<FoundModels> FindModels(const fs::path& directory) {
  try {
    return Find(directory);
  } catch (const fs::filesystem_error& error) {
    return absl::NotFoundError(absl::StrCat(error.path1().string(), ": ", error.code().message()));
  }
}

}  // namespace lengthwise
