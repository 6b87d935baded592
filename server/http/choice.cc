#include "server/http/choice.h"

#include <algorithm>
#include <array>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "config/load.h"
#include "core/base/status.h"

namespace lengthwise::http {
namespace {

// What clients send when their user has named no model.
constexpr auto kStockNames = std::to_array<std::string_view>(
    {"text-embedding-ada-002", "text-embedding-3-small", "text-embedding-3-large",
     "rerank-english-v2.0", "rerank-multilingual-v2.0", "rerank-english-v3.0",
     "rerank-multilingual-v3.0", "rerank-v3.5", "tei", "text-embeddings-inference"});

bool Fits(const Model& model, std::span<const Task> tasks) {
  if (tasks.empty()) return model.preprocessor().ok();
  return std::ranges::any_of(
      tasks, [&](Task task) { return model.description().source.task == SourceTaskName(task); });
}

std::string TaskNames(std::span<const Task> tasks) {
  if (tasks.empty()) return "text";
  return absl::StrJoin(tasks, " or ",
                       [](std::string* out, Task task) { out->append(SourceTaskName(task)); });
}

std::string Names(const std::vector<ListingPtr>& listings) {
  return absl::StrJoin(listings, ", ",
                       [](std::string* out, const ListingPtr& each) { out->append(each->name); });
}

absl::StatusOr<ModelName> OnlyOneThatFits(const ServiceParts& parts, std::span<const Task> tasks,
                                          std::string_view stock_name) {
  // Until all have loaded, the only one that fits may not be the one that was meant.
  if (parts.health.loading())
    return absl::UnavailableError("the models are loading; retry later or elsewhere");
  const std::vector<ListingPtr> ready = ReadyModels(parts.repository);
  if (ready.empty()) return absl::UnavailableError("no model is ready; retry later or elsewhere");
  std::vector<ListingPtr> fitting = ready;
  // A lone model tells for itself why it does not fit.
  if (ready.size() > 1)
    std::erase_if(fitting,
                  [&](const ListingPtr& each) { return !Fits(each->served->model(), tasks); });
  if (fitting.size() == 1) return ModelName{.name = fitting.front()->name};
  if (fitting.empty()) {
    return WrongTask(absl::StrCat("this route needs a model for ", TaskNames(tasks),
                                  ", and none of ", Names(ready),
                                  " is; if one should be, export it again"));
  }
  if (!stock_name.empty()) {
    return absl::NotFoundError(absl::StrCat("there is no one model ", Quote(stock_name),
                                            "; use one of: ", Names(fitting)));
  }
  return Invalid(
      "several models can serve this; put /models/NAME before the route, with one of: %s",
      Names(fitting));
}

// Clients must name some model, so beside a path, a name that stands for none is passed over.
absl::StatusOr<ModelName> ByPath(const Call& call, std::string_view named) {
  const Repository& repository = call.site.parts.repository;
  ABSL_ASSIGN_OR_RETURN(const ListingPtr by_path, repository.Find(call.model, call.version));
  const ListingPtr by_body = named.empty() ? nullptr : repository.Find(named, "").value_or(nullptr);
  if (by_body == nullptr) return ModelName{call.model, call.version};
  if (by_body->name == by_path->name) {
    // Either may be the one that narrows it to a version.
    if (call.model == by_path->name && call.version.empty())
      return ModelName{.name = std::string(named)};
    if (repository.Find(named, by_path->version).ok())
      return ModelName{by_path->name, by_path->version};
  }
  return Invalid("the path names %s, and the body %s; name one", Title(call.model, call.version),
                 Quote(named));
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

absl::StatusOr<ModelName> ChooseModel(const Call& call, std::span<const Task> tasks,
                                      std::string_view named) {
  if (!call.model.empty()) return ByPath(call, named);
  if (!named.empty()) {
    const absl::Status found = call.site.parts.repository.Find(named, "").status();
    if (found.ok()) return ModelName{.name = std::string(named)};
    if (std::ranges::count(kStockNames, named) == 0) return found;
  }
  return OnlyOneThatFits(call.site.parts, tasks, named);
}

}  // namespace lengthwise::http
