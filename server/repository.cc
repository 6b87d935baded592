#include "server/repository.h"

#include <chrono>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "spdlog/spdlog.h"

#include "core/annotation/text.h"
#include "server/load.h"

namespace lengthwise {
namespace {

constexpr Duration kFailureLogInterval = std::chrono::seconds(1);

}  // namespace

ServedModel::ServedModel(ModelFolder folder, ModelSpec spec, prometheus::Registry& registry,
                         OnBroken on_broken)
    : folder_(std::move(folder)),
      version_(absl::StrCat(folder_.version)),
      spec_(std::move(spec)),
      on_broken_(std::move(on_broken)),
      metrics_(registry, folder_.name, version_) {}

// Its engine reports to this object until it has drained.
ServedModel::~ServedModel() { model_.reset(); }

absl::Status ServedModel::Load(RuntimeOptions options) {
  options.engine.observer = this;
  ABSL_ASSIGN_OR_RETURN(model_, LoadModel(folder_, spec_, options));
  metrics_.Loaded(model_->facts());
  loaded_ = model_.get();
  return absl::OkStatus();
}

absl::StatusOr<const Model*> ServedModel::loaded() const {
  if (const Model* const model = loaded_) return model;
  return absl::UnavailableError(
      absl::StrCat(Title(folder_), " is loading; retry later or elsewhere"));
}

void ServedModel::Close() {
  stopped_ = true;
  if (const Model* const model = loaded_) model->engine().Close();
}

void ServedModel::BatchFailed(int64_t rows, const absl::Status& why) {
  metrics_.BatchFailed();
  // Callers can make a model fail as often as they like.
  const TimePoint now = std::chrono::steady_clock::now();
  if (now - failure_logged_at_.load() < kFailureLogInterval) return;
  failure_logged_at_ = now;
  spdlog::warn("{}: a batch of {} failed: {}", Title(folder_), rows, why.message());
}

void ServedModel::Broke(const absl::Status& why) {
  stopped_ = true;
  on_broken_(About(Title(folder_), why));
}

absl::StatusOr<std::unique_ptr<Repository>> Repository::Open(const std::filesystem::path& directory,
                                                             prometheus::Registry& registry,
                                                             const OnBroken& on_broken) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<ModelFolder> folders, ListModels(directory));
  auto repository = absl::WrapUnique(new Repository(registry));
  for (const ModelFolder& folder : folders) {
    ABSL_ASSIGN_OR_RETURN(ModelSpec spec, ReadModel(folder));
    repository->models_.emplace_back(folder, std::move(spec), registry, on_broken);
  }
  return repository;
}

absl::StatusOr<ServedModel*> Repository::Find(std::string_view name, std::string_view version) {
  ServedModel* found = nullptr;
  for (ServedModel& model : models_) {
    if (model.name() != name || (!version.empty() && model.version() != version)) continue;
    if (found == nullptr || model.ready() || !found->ready()) found = &model;
  }
  if (found != nullptr) return found;

  std::vector<std::string_view> names;
  std::vector<std::string_view> versions;
  for (const ServedModel& model : models_) {
    if (names.empty() || names.back() != model.name()) names.push_back(model.name());
    if (model.name() == name) versions.push_back(model.version());
  }
  if (versions.empty()) {
    return absl::NotFoundError(
        absl::StrCat("there is no model ", Quote(name), "; ", Suggest(name, names)));
  }
  return absl::NotFoundError(absl::StrCat("model ", Quote(name), " has no version ", Quote(version),
                                          "; it has ", absl::StrJoin(versions, ", ")));
}

}  // namespace lengthwise
