// An item as a JSON object: {"input_ids": [101, 2023, 102]}.
#ifndef LENGTHWISE_CORE_JSON_ITEM_JSON_H_
#define LENGTHWISE_CORE_JSON_ITEM_JSON_H_

#include <span>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

#include "core/rows/item.h"

namespace lengthwise {

// Reads tensors of the types that `leaves` give. Keys are wire names; one with dots may also be
// written as nested objects.
absl::StatusOr<NamedTensors> TensorsFromJson(const nlohmann::json& object,
                                             std::span<const Leaf> leaves);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_JSON_ITEM_JSON_H_
