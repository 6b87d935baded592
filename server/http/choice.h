// Which model a text route is for.
#ifndef LENGTHWISE_SERVER_HTTP_CHOICE_H_
#define LENGTHWISE_SERVER_HTTP_CHOICE_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "server/http/call.h"

namespace lengthwise::http {

// As Repository::Find takes them.
struct ModelName {
  std::string name;
  std::string version;
};

// The one that the path names, or else `named`, from the body. A name that is empty, or that a
// client has from another provider, stands for the only model that does one of `tasks`; with none,
// for the only one that takes text. No other name ever reaches a model that does not have it.
absl::StatusOr<ModelName> ChooseModel(const Call& call, std::span<const Task> tasks,
                                      std::string_view named = "");

// The newest ready version of each model.
std::vector<ListingPtr> ReadyModels(const Repository& repository);

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_CHOICE_H_
