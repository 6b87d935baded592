#include "serving/model_manager.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "serving/load.h"
#include "serving/spare_memory.h"
#include "spdlog/spdlog.h"

#include "core/base/catching.h"
#include "core/base/status.h"
#include "server/grpc/wire.h"

namespace lengthwise {
namespace {

using State = Listing::State;

ModelId IdOf(const ModelFolder& folder) { return {.name = folder.name, .version = folder.version}; }

int64_t LargestRequestBytes(const ModelSpec& spec) {
  return LargestRequestBytes(spec.annotation.signature(), spec.batching);
}

}  // namespace

ModelManager::ModelManager(std::filesystem::path directory, const Settings& settings,
                           Repository& repository, OnBroken on_broken)
    : directory_(std::move(directory)),
      settings_(settings),
      repository_(repository),
      on_broken_(std::move(on_broken)) {}

absl::StatusOr<int64_t> ModelManager::ScanRepository() {
  ABSL_ASSIGN_OR_RETURN(scanned_, ListModels(directory_));
  for (const ModelFolder& folder : scanned_) {
    ABSL_ASSIGN_OR_RETURN(const ModelSpec spec, ReadModel(folder));
    message_limit_ = std::max(message_limit_, LargestRequestBytes(spec));
    repository_.Publish(IdOf(folder), SlotOf(IdOf(folder)).listing);
  }
  return settings_.max_message_bytes.value_or(message_limit_);
}

absl::Status ModelManager::LoadScanned() {
  for (const ModelFolder& folder : scanned_) ABSL_RETURN_IF_ERROR(Refresh(folder));
  return absl::OkStatus();
}

absl::Status ModelManager::Reload(std::optional<std::string_view> name) {
  ABSL_ASSIGN_OR_RETURN(const auto models, Scan(name));
  absl::Status first_failure;
  for (const auto& [each, found] : models) first_failure.Update(ReloadModel(each, found));
  return first_failure;
}

absl::Status ModelManager::Unload(std::string_view name) {
  ABSL_RETURN_IF_ERROR(repository_.Find(name, /*version=*/"").status());
  for (const ModelId& id : IdsOf(name)) Withdraw(id);
  return absl::OkStatus();
}

// For all models, the result has an empty entry for each that is listed but has left the folder.
auto ModelManager::Scan(std::optional<std::string_view> only) const
    -> absl::StatusOr<std::map<std::string, Found>> {
  ABSL_ASSIGN_OR_RETURN(const FoundModels scanned, FindModels(directory_));
  std::map<std::string, Found> models;
  for (const ModelFolder& folder : scanned.models) models[folder.name].versions.push_back(folder);
  for (const auto& [name, fault] : scanned.faulty) models[name].fault = fault;
  // A folder that is being copied must not be taken for one that was removed.
  for (const std::filesystem::path& folder : scanned.skipped) {
    const std::string name = folder.filename().string();
    if (name == only || !IdsOf(name).empty()) {
      models[name].fault = Invalid("%s has no model.yaml", folder.string());
    }
  }
  if (!only) {
    for (const auto& [id, slot] : slots_) models.try_emplace(id.name);
    return models;
  }
  if (const auto found = models.find(std::string(*only)); found != models.end()) {
    return std::map<std::string, Found>{*found};
  }
  std::vector<std::string_view> names;
  names.reserve(models.size());
  for (const auto& [name, found] : models) names.push_back(name);
  return absl::NotFoundError(
      absl::StrCat("the served folder has no model ", Quote(*only), "; ", Suggest(*only, names)));
}

absl::Status ModelManager::ReloadModel(const std::string& name, const Found& found) {
  std::vector<ModelId> wanted;
  absl::Status first_failure;
  const auto note = [&](ModelId id, const absl::Status& outcome) {
    if (!outcome.ok()) spdlog::error("{}", outcome.message());
    first_failure.Update(outcome);
    wanted.push_back(std::move(id));
  };
  if (!found.fault.ok()) {
    Record({.name = name}, found.fault);
    note({.name = name}, found.fault);
  }
  // Highest first, so that calls which name no version never pass through a lower one.
  for (const ModelFolder& folder : std::views::reverse(found.versions)) {
    note(IdOf(folder), Refresh(folder));
  }
  for (const ModelId& id : IdsOf(name)) {
    const bool still_needed = !first_failure.ok() && slots_.at(id).listing.served != nullptr;
    if (still_needed || std::ranges::find(wanted, id) != wanted.end()) continue;
    Withdraw(id);
    repository_.Remove(id);
    slots_.erase(id);
  }
  return first_failure;
}

absl::Status ModelManager::Refresh(const ModelFolder& folder) {
  const ModelId id = IdOf(folder);
  const absl::Status outcome = Catching([&] { return LoadIfChanged(folder, SlotOf(id)); });
  Record(id, outcome);
  return outcome;
}

absl::Status ModelManager::LoadIfChanged(const ModelFolder& folder, Slot& slot) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, ReadModel(folder));
  // Before the module is read, so that a write during the load counts as a change.
  Leased fresh{.stamps = StampFiles(FilesOf(folder, spec))};
  if (fresh.stamps == slot.leased.stamps) return absl::OkStatus();
  if (const int64_t bytes = LargestRequestBytes(spec);
      bytes > message_limit_ && !settings_.max_message_bytes) {
    spdlog::warn(
        "{} takes requests of up to {} bytes, but the limit was fixed at {} when the server "
        "started; restart it to raise that, or set max_message_bytes",
        Title(folder), bytes, message_limit_);
  }
  if (slot.listing.served == nullptr) {
    slot.listing.state = State::kLoading;
    repository_.Publish(IdOf(folder), slot.listing);
  }
  {
    loading_ = true;
    const absl::Cleanup finished = [this] { loading_ = false; };
    if (abandoned_) return absl::UnavailableError("the server is stopping");
    ABSL_ASSIGN_OR_RETURN(fresh.model, ServedModel::Load(folder, std::move(spec), settings_.runtime,
                                                         slot.listing.metrics, on_broken_));
  }
  std::promise<void> lease_ended;
  fresh.lease_ended = lease_ended.get_future();
  slot.listing.served = std::shared_ptr<ServedModel>(
      fresh.model.get(),
      [ended = std::move(lease_ended)](ServedModel*) mutable { ended.set_value(); });
  Record(IdOf(folder), absl::OkStatus());
  Retire(std::exchange(slot.leased, std::move(fresh)));
  return absl::OkStatus();
}

// Publishes how a load went.
void ModelManager::Record(const ModelId& id, const absl::Status& outcome) {
  Listing& listing = SlotOf(id).listing;
  listing.state = listing.served != nullptr ? State::kServing : State::kFailed;
  listing.failure = outcome.message();
  repository_.Publish(id, listing);
}

void ModelManager::Withdraw(const ModelId& id) {
  auto& [listing, leased] = slots_.at(id);
  listing.failure.clear();
  if (std::exchange(listing.served, nullptr) != nullptr) {
    listing.state = State::kUnloading;
    repository_.Publish(id, listing);
    Retire(std::exchange(leased, {}));
    spdlog::info("unloaded {}", Title(listing.name, listing.version));
  }
  listing.state = State::kUnloaded;
  repository_.Publish(id, listing);
}

// The engine is not closed first, since a call that has just found the model must still get in.
void ModelManager::Retire(Leased leased) {
  if (leased.model == nullptr) return;
  leased.model->model().engine().StopHolding();
  leased.lease_ended.wait();
  leased.model.reset();
  ReturnSpareMemory();
}

ModelManager::Slot& ModelManager::SlotOf(const ModelId& id) {
  if (const auto slot = slots_.find(id); slot != slots_.end()) return slot->second;
  return slots_.emplace(id, Slot{.listing = Listing(id)}).first->second;
}

std::vector<ModelId> ModelManager::IdsOf(std::string_view name) const {
  std::vector<ModelId> ids;
  for (const auto& [id, slot] : slots_) {
    if (id.name == name) ids.push_back(id);
  }
  return ids;
}

}  // namespace lengthwise
