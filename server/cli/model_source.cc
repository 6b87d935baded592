// A Hugging Face model in place of a model folder.
#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "server/cli/commands.h"
#include "server/cli/python_helper.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

// OWNER/NAME, unless OWNER is a folder here: then it is a path with a slip in it.
bool IsHubName(const std::string& model) {
  std::error_code unknown;
  const auto in_name = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.' || c == '/';
  };
  return std::ranges::count(model, '/') == 1 && std::ranges::all_of(model, in_name) &&
         absl::ascii_isalnum(model.front()) && model.back() != '/' &&
         !fs::exists(fs::path(model).parent_path(), unknown);
}

}  // namespace

absl::StatusOr<std::string> FolderFor(const std::string& model, const DeviceChoice& device) {
  std::error_code unknown;
  const bool is_saved = fs::exists(fs::path(model) / "config.json", unknown) &&
                        !fs::exists(fs::path(model) / "model.yaml", unknown);
  if (!is_saved && !IsHubName(model)) return model;
  return PythonHelper::Run(
      "export", {{"source", PathForHelper(model)}, {"device", device.cpu ? "cpu" : "cuda"}},
      absl::StrCat(Quote(model), " is no model folder, and exporting it"));
}

}  // namespace lengthwise
