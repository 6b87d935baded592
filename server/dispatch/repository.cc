#include "server/dispatch/repository.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "core/base/status.h"
#include "server/dispatch/load.h"

namespace lengthwise {

Listing::Listing(const ModelId& id)
    : name(id.name),
      version(id.version ? absl::StrCat(*id.version) : ""),
      metrics(std::make_shared<ModelMetrics>(name, version)) {}

absl::StatusOr<const Model*> Listing::model() const {
  if (served != nullptr) return &served->model();
  const std::string title = Title(name, version);
  if (state == State::kLoading) {
    return absl::UnavailableError(title + " is loading; retry later or elsewhere");
  }
  if (state == State::kFailed) {
    return absl::UnavailableError(title + " failed to load; the repository index says why");
  }
  return absl::NotFoundError(title + " has been unloaded");
}

absl::StatusOr<ListingPtr> Repository::Find(std::string_view name, std::string_view version) const {
  const MutexLock lock(mutex_);
  const ListingPtr* found = nullptr;
  for (auto at = listings_.lower_bound({.name = std::string(name)});
       at != listings_.end() && at->first.name == name; ++at) {
    const ListingPtr& listing = at->second;
    if (!version.empty() && listing->version != version) continue;
    if (found == nullptr || listing->ready() || !(*found)->ready()) found = &listing;
  }
  if (found == nullptr) return NotFound(name, version);
  return *found;
}

absl::Status Repository::NotFound(std::string_view name, std::string_view version) const {
  std::vector<std::string_view> names;
  std::vector<std::string_view> versions;
  for (const auto& [id, listing] : listings_) {
    if (names.empty() || names.back() != id.name) names.push_back(id.name);
    if (id.name == name && id.version) versions.push_back(listing->version);
  }
  if (versions.empty()) {
    return absl::NotFoundError(
        absl::StrCat("there is no model ", Quote(name), "; ", Suggest(name, names)));
  }
  return absl::NotFoundError(absl::StrCat("model ", Quote(name), " has no version ", Quote(version),
                                          "; it has ", absl::StrJoin(versions, ", ")));
}

std::vector<ListingPtr> Repository::All() const {
  const MutexLock lock(mutex_);
  std::vector<ListingPtr> all;
  all.reserve(listings_.size());
  for (const auto& [id, listing] : listings_) all.push_back(listing);
  return all;
}

void Repository::Publish(const ModelId& id, Listing listing) {
  ListingPtr published = std::make_shared<const Listing>(std::move(listing));
  const MutexLock lock(mutex_);
  listings_[id].swap(published);
}

void Repository::Remove(const ModelId& id) {
  const MutexLock lock(mutex_);
  listings_.erase(id);
}

}  // namespace lengthwise
