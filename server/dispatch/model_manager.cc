#include "server/dispatch/model_manager.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "spdlog/spdlog.h"

#include "config/load.h"
#include "core/base/catching.h"
#include "core/base/resources.h"
#include "core/base/spare_memory.h"
#include "core/base/status.h"
#include "core/json/json.h"

namespace lengthwise {
namespace {

using State = Listing::State;

ModelId IdOf(const ModelFolder& folder) { return {.name = folder.name, .version = folder.version}; }

int64_t LargestRequestBytes(const ModelSpec& spec) {
  constexpr int64_t kForText = kTextsInAMessage * 8192;
  return std::max({LargestRequestBytes(spec.annotation.signature(), spec.batching),
                   spec.description.text.tokenizer ? kForText : 0,
                   spec.description.image ? kMostImageBytes : 0});
}

// A hub's name also goes without its owner's.
std::vector<std::string> OtherNames(const ModelSpec& spec) {
  std::vector<std::string> names = spec.aliases;
  if (const std::optional<std::string>& source = spec.description.source.name)
    names.insert(names.end(), {*source, source->substr(source->rfind('/') + 1)});
  std::erase(names, "");
  return names;
}

// A tokenizer that cannot be used costs a new model only its text, but here callers count on that.
absl::Status CheckKeepsText(const Model& fresh, const Model& old) {
  const absl::Status text = fresh.preprocessor().status();
  if (text.ok() || !old.preprocessor().ok() || !fresh.description().text.tokenizer)
    return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("as its folder is now, ", text.message()));
}

}  // namespace

ModelManager::ModelManager(std::filesystem::path directory, const Settings& settings,
                           Repository& repository, ModelLoader loader, OnBroken on_broken,
                           Telemetry* telemetry)
    : directory_(std::move(directory)),
      settings_(settings),
      repository_(repository),
      loader_(std::move(loader)),
      on_broken_(std::move(on_broken)),
      telemetry_(telemetry) {}

absl::StatusOr<MemoryBudget> ModelManager::ScanRepository() {
  ABSL_ASSIGN_OR_RETURN(scanned_, ListModels(directory_));
  nested_ = scanned_.nested;
  int64_t largest_request = 0;
  for (const ModelFolder& folder : scanned_.models) {
    ABSL_ASSIGN_OR_RETURN(const ModelSpec spec, ReadModel(folder));
    largest_request = std::max(largest_request, LargestRequestBytes(spec));
    Listing& listing = EntryOf(IdOf(folder)).listing;
    listing.other_names = OtherNames(spec);
    repository_.Publish(IdOf(folder), listing);
  }
  ABSL_ASSIGN_OR_RETURN(const MemoryBudget budget,
                        MemoryBudget::Choose(settings_, largest_request, UsableMemory()));
  message_limit_ = budget.max_message_bytes;
  return budget;
}

absl::Status ModelManager::LoadScanned() {
  for (const ModelFolder& folder : scanned_.models) ABSL_RETURN_IF_ERROR(Refresh(folder));
  return absl::OkStatus();
}

absl::Status ModelManager::Reload(std::optional<std::string_view> name) {
  ABSL_ASSIGN_OR_RETURN(const auto models, Scan(name));
  absl::Status first_failure;
  for (const auto& [each, found] : models) first_failure.Update(ReloadModel(each, found));
  return first_failure;
}

absl::Status ModelManager::Unload(std::string_view name) {
  ABSL_ASSIGN_OR_RETURN(ListingPtr listing, repository_.Find(name, /*version=*/""));
  if (listing->name != name)
    return Invalid("unload it by its folder's name, %s", Quote(listing->name));
  listing.reset();  // It would keep the model loaded.
  for (const ModelId& id : IdsOf(name)) Withdraw(id);
  return absl::OkStatus();
}

// For all models, the result has an empty entry for each that is listed but has left the folder.
auto ModelManager::Scan(std::optional<std::string_view> only)
    -> absl::StatusOr<std::map<std::string, Found>> {
  ABSL_ASSIGN_OR_RETURN(const FoundModels scanned, FindModels(directory_, nested_));
  nested_ |= scanned.nested;
  for (const std::string& warning : scanned.warnings) spdlog::warn("{}", warning);
  std::map<std::string, Found> models;
  for (const ModelFolder& folder : scanned.models) models[folder.name].versions.push_back(folder);
  for (const auto& [name, fault] : scanned.faulty) models[name].fault = fault;
  // A folder that is being copied must not be taken for one that was removed.
  for (const auto& [name, version, why] : scanned.incomplete) {
    const bool only_trace = !models.contains(name) && (name == only || !IdsOf(name).empty());
    const auto entry = entries_.find({.name = name, .version = version});
    const bool served = entry != entries_.end() && entry->second.listing.served != nullptr;
    if (only_trace || served) models[name].fault = why;
  }
  if (!only) {
    for (const auto& [id, entry] : entries_) models.try_emplace(id.name);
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
    const bool still_needed = !first_failure.ok() && entries_.at(id).listing.served != nullptr;
    if (still_needed || std::ranges::find(wanted, id) != wanted.end()) continue;
    Withdraw(id);
    repository_.Remove(id);
    entries_.erase(id);
  }
  return first_failure;
}

absl::Status ModelManager::Refresh(const ModelFolder& folder) {
  const ModelId id = IdOf(folder);
  const absl::Status outcome = Catching([&] { return LoadIfChanged(folder, EntryOf(id)); });
  Record(id, outcome);
  return outcome;
}

absl::Status ModelManager::LoadIfChanged(const ModelFolder& folder, Entry& entry) {
  ABSL_ASSIGN_OR_RETURN(const StampedSpec read, StampedSpec::Read(folder));
  if (entry.leased.model && read.stamps == entry.leased.model->stamps()) return absl::OkStatus();
  if (const int64_t bytes = LargestRequestBytes(read.spec);
      bytes > message_limit_ && !settings_.max_message_bytes) {
    spdlog::warn(
        "{} takes requests of up to {} bytes, but the limit was fixed at {} when the server "
        "started; {}",
        Title(folder), bytes, message_limit_,
        settings_.memory_budget ? "it is at most a sixth of memory_budget"
                                : "restart it to raise that, or set max_message_bytes");
  }
  Leased fresh{.model = std::make_unique<ServedModel>(entry.listing, on_broken_, telemetry_)};
  if (entry.listing.served == nullptr) {
    entry.listing.state = State::kLoading;
    repository_.Publish(IdOf(folder), entry.listing);
  }
  {
    loading_ = true;
    const absl::Cleanup finished = [this] { loading_ = false; };
    if (abandoned_) return absl::UnavailableError("the server is stopping");
    ABSL_RETURN_IF_ERROR(fresh.model->Load(folder, settings_.runtime, loader_));
  }
  if (entry.leased.model) {
    ABSL_RETURN_IF_ERROR(
        About(Title(folder), CheckKeepsText(fresh.model->model(), entry.leased.model->model())));
  }
  entry.listing.other_names = OtherNames(read.spec);
  std::promise<void> lease_ended;
  fresh.lease_ended = lease_ended.get_future();
  entry.listing.served = std::shared_ptr<ServedModel>(
      fresh.model.get(),
      [ended = std::move(lease_ended)](ServedModel*) mutable { ended.set_value(); });
  Record(IdOf(folder), absl::OkStatus());
  Retire(std::exchange(entry.leased, std::move(fresh)));
  return absl::OkStatus();
}

// Publishes how a load went.
void ModelManager::Record(const ModelId& id, const absl::Status& outcome) {
  Listing& listing = EntryOf(id).listing;
  listing.state = listing.served != nullptr ? State::kServing : State::kFailed;
  listing.failure = AsUtf8(outcome.message());
  repository_.Publish(id, listing);
}

void ModelManager::Withdraw(const ModelId& id) {
  auto& [listing, leased] = entries_.at(id);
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
  leased.model->model().StopHolding();
  leased.lease_ended.wait();
  leased.model.reset();
  ReturnSpareMemory();
}

ModelManager::Entry& ModelManager::EntryOf(const ModelId& id) {
  if (const auto entry = entries_.find(id); entry != entries_.end()) return entry->second;
  return entries_.emplace(id, Entry{.listing = Listing(id)}).first->second;
}

std::vector<ModelId> ModelManager::IdsOf(std::string_view name) const {
  std::vector<ModelId> ids;
  for (const auto& [id, entry] : entries_) {
    if (id.name == name) ids.push_back(id);
  }
  return ids;
}

}  // namespace lengthwise
