// Which model a text route is for.
#ifndef LENGTHWISE_SERVER_HTTP_CHOICE_H_
#define LENGTHWISE_SERVER_HTTP_CHOICE_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "server/http/call.h"

namespace lengthwise::http {

// Values of `source.task`, as literals. An empty list takes any model that takes text.
using Tasks = std::vector<std::string_view>;

// The one that the path names. Or else the one that `named` in the body stands for, by its folder's
// name or its source's. Or else the only one that does one of `tasks`, whatever was named, since
// clients are often fixed to another provider's names.
absl::StatusOr<ListingPtr> ChooseModel(const Call& call, const Tasks& tasks,
                                       std::string_view named = "");

// An error that says why, unless the model takes text and does one of `tasks`.
absl::Status CheckTask(const Model& model, const Tasks& tasks);

// The newest ready version of each model.
std::vector<ListingPtr> ReadyModels(const Repository& repository);

bool IsKnownAs(const Listing& ready, std::string_view name);

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_CHOICE_H_
