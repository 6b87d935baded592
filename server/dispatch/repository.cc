#include "server/dispatch/repository.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "config/load.h"
#include "core/base/status.h"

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
  Versions named = Named(name);
  if (const size_t colon = name.rfind(':');
      named.empty() && colon < name.size() - 1 &&
      (version.empty() || version == name.substr(colon + 1))) {
    version = name.substr(colon + 1);
    name = name.substr(0, colon);
    named = Named(name);
  }
  if (named.empty()) return NoSuchModel(name);
  if (const auto &first = (*named.front())->name, &last = (*named.back())->name; first != last) {
    return absl::NotFoundError(absl::StrCat(Quote(name), " stands for several models, such as ",
                                            Quote(first), " and ", Quote(last),
                                            "; name one of them"));
  }
  const ListingPtr* found = nullptr;
  for (const ListingPtr* listing : named) {
    if (!version.empty() && (*listing)->version != version) continue;
    if (found == nullptr || (*listing)->ready() || !(*found)->ready()) found = listing;
  }
  if (found != nullptr) return *found;
  std::vector<std::string_view> versions;
  for (const ListingPtr* listing : named) {
    if (!(*listing)->version.empty()) versions.push_back((*listing)->version);
  }
  return absl::NotFoundError(
      absl::StrCat("model ", Quote(name), " has no version ", Quote(version), "; it has ",
                   versions.empty() ? "none" : absl::StrJoin(versions, ", ")));
}

Repository::Versions Repository::Named(std::string_view name) const {
  Versions named;
  for (auto at = listings_.lower_bound({.name = std::string(name)});
       at != listings_.end() && at->first.name == name; ++at) {
    named.push_back(&at->second);
  }
  if (!named.empty()) return named;
  for (const auto& [id, listing] : listings_) {
    if (std::ranges::count(listing->other_names, name) > 0) named.push_back(&listing);
  }
  return named;
}

absl::Status Repository::NoSuchModel(std::string_view name) const {
  std::vector<std::string_view> names;
  for (const auto& [id, listing] : listings_) {
    if (names.empty() || names.back() != id.name) names.push_back(id.name);
  }
  return absl::NotFoundError(
      absl::StrCat("there is no model ", Quote(name), "; ", Suggest(name, names)));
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
