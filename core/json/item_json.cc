#include "core/json/item_json.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "core/json/json.h"
#include "core/json/tensor_json.h"

namespace lengthwise {
namespace {

using Kind = Json::Kind;

// Up to the first error.
absl::Status ForEachMember(const Json& object, Keys skipped,
                           absl::FunctionRef<absl::Status(std::string_view, const Json&)> visit) {
  absl::Status status;
  object.ForEachMember(
      [&](std::string_view key, const Json& value) {
        if (status.ok() && std::ranges::count(skipped, key) == 0) status = visit(key, value);
      },
      /*nulls_too=*/true);
  return status;
}

absl::Status Collect(const std::string& name, const Json& value, std::string_view role,
                     std::span<const TensorType> types, NamedTensors& tensors) {
  const auto inside = [&](const TensorType& type) { return type.name.starts_with(name + "."); };
  if (value.kind() == Kind::kObject && std::ranges::any_of(types, inside)) {
    return ForEachMember(value, {}, [&](std::string_view key, const Json& member) {
      return Collect(absl::StrCat(name, ".", key), member, role, types, tensors);
    });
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
  return absl::OkStatus();
}

std::string_view NameOf(Kind kind) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"null", "boolean", "number", "NaN or Infinity", "string", "array", "object"});
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace

absl::StatusOr<NamedTensors> TensorsFromJson(const Json& object, std::string_view role,
                                             std::span<const TensorType> types, Keys skipped) {
  if (object.kind() != Kind::kObject) {
    return Invalid(R"(expected an object such as {"%s": [...]}, got a JSON %s)",
                   types.empty() ? "" : types.front().name, NameOf(object.kind()));
  }
  NamedTensors tensors;
  ABSL_RETURN_IF_ERROR(ForEachMember(object, skipped, [&](std::string_view key, const Json& value) {
    return Collect(std::string(key), value, role, types, tensors);
  }));
  return tensors;
}

absl::StatusOr<NamedTensors> TensorsFromJson(const Json& object, std::span<const Leaf> leaves,
                                             Keys skipped) {
  std::vector<TensorType> types;
  for (const Leaf& leaf : leaves) {
    const std::string& name = leaf.spec.wire_name;
    if (leaf.sendable()) {
      types.push_back({.name = name, .dtype = leaf.spec.dtype});
    } else if (object.kind() == Kind::kObject && object[name].present() &&
               std::ranges::count(skipped, name) == 0) {
      return FindByWireName(leaves, name).status();
    }
  }
  return TensorsFromJson(object, leaves.front().entry.path.starts_with("in") ? "input" : "output",
                         types, skipped);
}

absl::StatusOr<std::pair<std::string, nlohmann::json>> ParseParameter(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos)
    return Invalid("--parameter takes NAME=VALUE, such as top_k=3, got %s", Quote(text));
  const std::string_view value = text.substr(equals + 1);
  return std::pair(std::string(text.substr(0, equals)), ParseJson(value).value_or(value));
}

absl::StatusOr<std::optional<OwnedText>> TextFromJson(const Json& item, Keys skipped,
                                                      const TextKeys& keys) {
  if (item.kind() == Kind::kString) return OwnedText{.text = std::string(item.String())};
  if (item.kind() != Kind::kObject || std::ranges::count(skipped, keys.text) > 0)
    return std::nullopt;
  const Json first = item[keys.text];
  if (first.kind() == Kind::kNotFinite)
    return Invalid("%s is a bare NaN or Infinity, as from an empty cell; leave the record out",
                   keys.text);
  if (first.kind() != Kind::kString) return std::nullopt;
  OwnedText text{.text = std::string(first.String())};
  ABSL_RETURN_IF_ERROR(ForEachMember(item, skipped, [&](std::string_view key, const Json& value) {
    if (key == keys.text) return absl::OkStatus();
    if (key != keys.pair)
      return Invalid("an item of text has only %s and %s, not %s", keys.text, keys.pair,
                     Quote(key));
    if (value.kind() != Kind::kString)
      return Invalid("%s must be a string, got a JSON %s", keys.pair, NameOf(value.kind()));
    text.pair = value.String();
    return absl::OkStatus();
  }));
  return text;
}

}  // namespace lengthwise
