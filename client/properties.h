// What a Lengthwise server says about a model in the properties of its metadata.
#ifndef LENGTHWISE_CLIENT_PROPERTIES_H_
#define LENGTHWISE_CLIENT_PROPERTIES_H_

#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"

#include "lengthwise/client.h"

namespace lengthwise::client {

// The value lives as long as `model`. The key comes in pieces: ("input.", name, ".range").
template <typename... Pieces>
std::optional<std::string_view> FindProperty(const ModelInfo& model, const Pieces&... key) {
  const auto found = model.properties.find(absl::StrCat(key...));
  if (found == model.properties.end()) return std::nullopt;
  return found->second;
}

inline bool IsOptional(const ModelInfo& model, const TensorInfo& input) {
  return FindProperty(model, "input.", input.name, ".optional") == "true";
}

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_PROPERTIES_H_
