#include "core/json/item_json.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "core/json/tensor_json.h"

namespace lengthwise {
namespace {

absl::Status Collect(const nlohmann::json& object, const std::string& prefix,
                     std::span<const Leaf> leaves, NamedTensors& tensors) {
  for (const auto& [key, value] : object.items()) {
    const std::string name = prefix + key;
    const auto inside = [&](const Leaf& leaf) {
      return leaf.spec.wire_name.starts_with(name + ".");
    };
    if (value.is_object() && std::ranges::any_of(leaves, inside)) {
      ABSL_RETURN_IF_ERROR(Collect(value, name + ".", leaves, tensors));
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(const Leaf* leaf, FindByWireName(leaves, name));
    absl::StatusOr<HostTensor> tensor = TensorFromJson(value, leaf->spec.dtype);
    if (!tensor.ok()) return About(leaf->entry.subject, tensor.status());
    tensors.push_back({.name = name, .tensor = *std::move(tensor)});
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<NamedTensors> TensorsFromJson(const nlohmann::json& object,
                                             std::span<const Leaf> leaves) {
  if (!object.is_object()) {
    return Invalid(R"(expected an object such as {"%s": [...]}, got a JSON %s)",
                   leaves.front().spec.wire_name, object.type_name());
  }
  NamedTensors tensors;
  ABSL_RETURN_IF_ERROR(Collect(object, "", leaves, tensors));
  return tensors;
}

}  // namespace lengthwise
