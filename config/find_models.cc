#include <algorithm>
#include <map>
#include <regex>
#include <system_error>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

#include "config/model_folder.h"
#include "core/base/status.h"
#include "core/json/json.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kYaml = "model.yaml";

// Sorted, and without hidden entries, such as those that Kubernetes keeps in a mounted volume.
// Empty if the folder cannot be read.
std::vector<fs::path> List(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (!entry->path().filename().string().starts_with('.')) entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

// Folders, and links that lead nowhere and so might have been folders.
std::vector<fs::path> Subfolders(const fs::path& folder) {
  std::vector<fs::path> entries = List(folder);
  std::erase_if(entries, [](const fs::path& entry) {
    std::error_code unreachable;
    return !fs::is_directory(entry, unreachable) && !unreachable;
  });
  return entries;
}

bool HasYaml(const fs::path& folder) {
  std::error_code unreachable;
  return fs::exists(folder / kYaml, unreachable);
}

bool HoldsModule(const fs::path& folder) {
  return std::ranges::any_of(List(folder), [](const fs::path& file) {
    return file.extension() == ".pt2" || file.extension() == ".pt" ||
           file.filename() == "graph.json";
  });
}

std::optional<int64_t> VersionOf(const fs::path& folder) {
  const std::string digits = folder.filename().string();
  int64_t version = 0;
  if (!std::ranges::all_of(digits, absl::ascii_isdigit) || !absl::SimpleAtoi(digits, &version)) {
    return std::nullopt;
  }
  return version;
}

// "2", "v2", "1.1", "1-old"
bool LooksLikeVersion(const fs::path& folder) {
  return std::regex_search(folder.filename().string(), std::regex("^[vV]?[0-9]+([._ -]|$)"));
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

// Why a folder that should be a model's is not, in words that follow its name.
std::optional<std::string> Lack(const fs::path& folder, bool has_yaml) {
  std::error_code error;
  if (const fs::directory_iterator entries(folder, error); error) {
    return absl::StrCat(fs::is_symlink(fs::path(folder)) ? "is a link that cannot be followed: "
                                                         : "cannot be read: ",
                        error.message());
  }
  return has_yaml ? std::nullopt : std::optional<std::string>("has no model.yaml");
}

class Search {
 public:
  absl::StatusOr<FoundModels> Run(const fs::path& directory, bool nested) && {
    // Not through links, so that a model keeps the name that it was given.
    const std::string name =
        AsUtf8((fs::absolute(directory) / "").lexically_normal().parent_path().filename().string());
    std::vector<fs::path> own = Subfolders(directory);
    const bool has_versions = std::ranges::any_of(
        own, [](const fs::path& child) { return VersionOf(child) && HasYaml(child); });
    const bool is_model = HasYaml(directory) || has_versions;
    const auto others = std::ranges::stable_partition(own, [&](const fs::path& child) {
      if (!is_model) return false;
      return nested ? VersionOf(child) && (HasYaml(child) || HasYaml(directory))
                    : HasYaml(directory) || LooksLikeVersion(child);
    });
    for (const fs::path& child : others) AddModel(child);
    own.erase(others.begin(), others.end());
    found_.nested = !found_.models.empty() || !found_.faulty.empty();

    if (const absl::Status added = AddVersions(directory, name, own); !added.ok()) {
      if (!found_.nested) return added;
      found_.faulty[name] = added;
    }
    if (is_model) found_.own_name = name;
    if (is_model && found_.nested) {
      found_.warnings.push_back(
          absl::StrCat(directory.string(),
                       " is a folder of models, but a model.yaml or a folder named by digits "
                       "at its top makes it the model ",
                       Quote(name), " too; move that into a folder with a name"));
    }
    if (found_.models.empty() && found_.faulty.empty()) return NoModel(directory);
    std::ranges::sort(found_.models, {},
                      [](const ModelFolder& model) { return std::tie(model.name, model.version); });
    return std::move(found_);
  }

 private:
  void Skip(const fs::path& folder, std::string_view why) {
    found_.warnings.push_back(absl::StrCat("skipping ", Quote(folder.filename().string()), " in ",
                                           folder.parent_path().string(), ", which ", why));
  }

  void SkipIncomplete(const fs::path& folder, const std::string& name,
                      std::optional<int64_t> version, std::string_view why) {
    Skip(folder, why);
    found_.incomplete.push_back(
        {.name = name, .version = version, .why = Invalid("%s %s", folder.string(), why)});
  }

  void AddModel(const fs::path& folder) {
    const std::string name = folder.filename().string();
    if (name != AsUtf8(name)) return Skip(folder, "has a name that is not UTF-8; rename it");
    const size_t before = found_.models.size();
    if (const absl::Status added = AddVersions(folder, name, Subfolders(folder)); !added.ok()) {
      found_.faulty[name] = added;
    } else if (const auto lack = Lack(folder, found_.models.size() > before)) {
      SkipIncomplete(folder, name, std::nullopt, *lack);
    }
  }

  absl::Status AddVersions(const fs::path& folder, const std::string& name,
                           const std::vector<fs::path>& children) {
    ABSL_RETURN_IF_ERROR(CheckYamlName(folder));
    std::map<int64_t, ModelFolder> versions;
    for (const fs::path& child : children) {
      const std::optional<int64_t> version = VersionOf(child);
      if (!version) {
        if (HasYaml(child) || HoldsModule(child) || LooksLikeVersion(child)) {
          Skip(child, "is no version: name it by digits alone, such as 2");
        }
        continue;
      }
      ABSL_RETURN_IF_ERROR(CheckYamlName(child));
      const fs::path& home = HasYaml(child) ? child : folder;
      if (const auto lack = Lack(child, HasYaml(home))) {
        SkipIncomplete(child, name, version, *lack);
      } else if (!versions.try_emplace(*version, name, *version, child, home / kYaml).second) {
        return Invalid("%s: two folders are version %d; keep one", folder.string(), *version);
      }
    }
    if (HasYaml(folder) && (versions.empty() || HoldsModule(folder)) &&
        !versions.try_emplace(1, name, 1, folder, folder / kYaml).second) {
      return Invalid("%s: both it and its folder 1 hold version 1; keep one", folder.string());
    }
    for (auto& [version, model] : versions) found_.models.push_back(std::move(model));
    return absl::OkStatus();
  }

  absl::Status NoModel(const fs::path& directory) const {
    std::error_code error;
    if (const fs::directory_iterator entries(directory, error); error)
      return absl::UnavailableError(
          absl::StrCat("cannot read ", directory.string(), ": ", error.message()));
    std::string message = absl::StrCat(
        "there is no model.yaml in ", directory.string(),
        " or in the folders inside it; make a model folder with: lengthwise-export NAME DIR");
    if (!found_.warnings.empty()) absl::StrAppend(&message, " (", found_.warnings.front(), ")");
    return absl::NotFoundError(message);
  }

  FoundModels found_;
};

}  // namespace

absl::StatusOr<FoundModels> FindModels(const fs::path& directory, bool nested) {
  std::error_code error;
  const fs::file_status status = fs::status(directory, error);
  if (fs::is_directory(status)) return Search().Run(directory, nested);
  if (fs::exists(status)) {
    return absl::NotFoundError(directory.string() +
                               " is a file; name the folder that holds model.yaml");
  }
  const bool absent = status.type() == fs::file_type::not_found;
  return absl::NotFoundError(
      absl::StrCat(directory.string(), absent ? " does not exist" : ": " + error.message()));
}

}  // namespace lengthwise
