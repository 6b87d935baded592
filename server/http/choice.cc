#include "server/http/choice.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "core/base/status.h"

namespace lengthwise::http {
namespace {

bool DoesOneOf(const Model& model, const Tasks& tasks) {
  const std::optional<std::string>& task = model.description().source.task;
  return tasks.empty() ? model.preprocessor().ok() : task && std::ranges::count(tasks, *task) > 0;
}

std::string Names(const std::vector<ListingPtr>& listings) {
  return absl::StrJoin(listings, ", ",
                       [](std::string* out, const ListingPtr& each) { out->append(each->name); });
}

}  // namespace

std::vector<ListingPtr> ReadyModels(const Repository& repository) {
  std::vector<ListingPtr> ready;
  for (ListingPtr& listing : repository.All()) {
    if (!listing->ready()) continue;
    if (!ready.empty() && ready.back()->name == listing->name) ready.pop_back();
    ready.push_back(std::move(listing));
  }
  return ready;
}

bool IsKnownAs(const Listing& ready, std::string_view name) {
  return ready.name == name || ready.served->model().description().source.name == name;
}

absl::StatusOr<ListingPtr> ChooseModel(const Call& call, const Tasks& tasks,
                                       std::string_view named) {
  const Repository& repository = call.site.parts.repository;
  if (!call.model.empty()) return repository.Find(call.model, call.version);
  if (!named.empty()) {
    if (auto listing = repository.Find(named, ""); listing.ok()) return listing;
  }
  // Until all have loaded, the only one that fits may not be the one that was meant.
  if (call.site.parts.health.loading()) {
    return absl::UnavailableError("the models are loading; retry later or elsewhere");
  }
  const std::vector<ListingPtr> ready = ReadyModels(repository);
  std::vector<ListingPtr> fitting = ready;
  std::erase_if(fitting, [&](const ListingPtr& each) { return !IsKnownAs(*each, named); });
  if (fitting.empty()) fitting = ready;
  if (fitting.size() > 1) {
    std::erase_if(fitting,
                  [&](const ListingPtr& each) { return !DoesOneOf(each->served->model(), tasks); });
  }
  if (fitting.size() == 1) return fitting.front();
  if (ready.empty()) return absl::UnavailableError("no model is ready; retry later or elsewhere");
  if (fitting.empty()) {
    return Refusal(
        Fault::kWrongTask,
        absl::StrCat("this route needs a model for ",
                     tasks.empty() ? "text" : absl::StrJoin(tasks, " or "), ", and none of ",
                     Names(ready), " is; if one should be, export it again"));
  }
  if (!named.empty()) {
    return absl::NotFoundError(
        absl::StrCat("there is no one model ", Quote(named), "; use one of: ", Names(fitting)));
  }
  return Invalid(
      "several models can serve this; put /models/NAME before the route, with one of: %s",
      Names(fitting));
}

absl::Status CheckTask(const Model& model, const Tasks& tasks) {
  if (const auto text = model.preprocessor(); !text.ok()) {
    return Refusal(Fault::kWrongTask, text.status().message());
  }
  if (DoesOneOf(model, tasks)) return absl::OkStatus();
  const std::optional<std::string>& task = model.description().source.task;
  return Refusal(
      Fault::kWrongTask,
      absl::StrCat("this route is for ", absl::StrJoin(tasks, " or "), ", and the model ",
                   task ? "is for " + *task : "has no source.task in its model.yaml"));
}

}  // namespace lengthwise::http
