#include "local/local_model.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/status/status_macros.h"

#include "core/base/status.h"

namespace lengthwise {

absl::StatusOr<std::shared_ptr<const LocalModel>> LocalModel::Open(
    const std::filesystem::path& directory, RuntimeOptions options, const ModelLoader& loader,
    const std::string& batching) {
  ABSL_ASSIGN_OR_RETURN(FoundModels found, ListModels(directory));
  std::vector<ModelFolder>& folders = found.models;
  // If the directory is itself a model, that is the one meant.
  const auto is_other = [&](const ModelFolder& model) { return model.name != found.own_name; };
  if (!std::ranges::all_of(folders, is_other)) std::erase_if(folders, is_other);
  if (folders.front().name != folders.back().name) {
    return Invalid("%s holds several models; name the folder of one, such as %s",
                   directory.string(), folders.front().folder.string());
  }
  options.engine.stuck_after = std::nullopt;
  const auto load = [&](ModelSpec spec,
                        const RuntimeOptions& given) -> absl::StatusOr<std::unique_ptr<Model>> {
    // A folder's wait is for callers far away. Here a job has already sent all that it can.
    spec.batching.max_wait = Duration::zero();
    if (!batching.empty()) ABSL_RETURN_IF_ERROR(OverrideBatching(batching, spec));
    // Each job bounds its own rows, so none is ever refused.
    spec.batching.max_queue = kMostQueuedRows;
    return loader(std::move(spec), given);
  };
  ABSL_ASSIGN_OR_RETURN(LoadedFolder loaded, LoadFolder(folders.back(), options, load));
  return std::make_shared<const LocalModel>(std::move(folders.back()), std::move(loaded));
}

}  // namespace lengthwise
