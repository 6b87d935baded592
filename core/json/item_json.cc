#include "core/json/item_json.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "core/json/json.h"
#include "core/json/tensor_json.h"

namespace lengthwise {
namespace {

absl::Status Collect(const nlohmann::json& object, const std::string& prefix, std::string_view role,
                     std::span<const TensorType> types, NamedTensors& tensors) {
  for (const auto& [key, value] : object.items()) {
    const std::string name = prefix + key;
    const auto inside = [&](const TensorType& type) { return type.name.starts_with(name + "."); };
    if (value.is_object() && std::ranges::any_of(types, inside)) {
      ABSL_RETURN_IF_ERROR(Collect(value, name + ".", role, types, tensors));
      continue;
    }
    const auto type = std::ranges::find(types, name, &TensorType::name);
    if (type == types.end()) {
      std::vector<std::string_view> names;
      for (const TensorType& known : types) names.push_back(known.name);
      return Invalid("there is no %s %s; %s", role, Quote(name), Suggest(name, names));
    }
    absl::StatusOr<HostTensor> tensor = TensorFromJson(value, type->dtype);
    if (!tensor.ok()) return About(absl::StrCat(role, " ", Quote(name)), tensor.status());
    tensors.push_back({.name = name, .tensor = *std::move(tensor)});
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<NamedTensors> TensorsFromJson(const nlohmann::json& object, std::string_view role,
                                             std::span<const TensorType> types) {
  if (!object.is_object()) {
    return Invalid(R"(expected an object such as {"%s": [...]}, got a JSON %s)",
                   types.empty() ? "" : types.front().name, object.type_name());
  }
  NamedTensors tensors;
  ABSL_RETURN_IF_ERROR(Collect(object, "", role, types, tensors));
  return tensors;
}

absl::StatusOr<NamedTensors> TensorsFromJson(const nlohmann::json& object,
                                             std::span<const Leaf> leaves) {
  std::vector<TensorType> types;
  for (const Leaf& leaf : leaves) {
    if (leaf.sendable()) {
      types.push_back({.name = leaf.spec.wire_name, .dtype = leaf.spec.dtype});
    } else if (object.contains(leaf.spec.wire_name)) {
      return FindByWireName(leaves, leaf.spec.wire_name).status();
    }
  }
  return TensorsFromJson(object, leaves.front().entry.path.starts_with("in") ? "input" : "output",
                         types);
}

absl::StatusOr<std::pair<std::string, nlohmann::json>> ParseParameter(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos)
    return Invalid("--parameter takes NAME=VALUE, such as top_k=3, got %s", Quote(text));
  const std::string_view value = text.substr(equals + 1);
  return std::pair(std::string(text.substr(0, equals)), ParseJson(value).value_or(value));
}

absl::StatusOr<std::optional<OwnedText>> TextFromJson(const nlohmann::json& item) {
  if (item.is_string()) return OwnedText{.text = item};
  if (!item.contains("text") || !item["text"].is_string()) return std::nullopt;
  OwnedText text{.text = item["text"]};
  for (const auto& [key, value] : item.items()) {
    if (key == "text") continue;
    if (key != "text_pair")
      return Invalid("an item of text has only text and text_pair, not %s", Quote(key));
    if (!value.is_string())
      return Invalid("text_pair must be a string, got a JSON %s", value.type_name());
    text.pair = value;
  }
  return text;
}

}  // namespace lengthwise
