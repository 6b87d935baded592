// An item as JSON: {"input_ids": [101, 2023, 102]}, or {"text": "this"}.
#ifndef LENGTHWISE_CORE_JSON_ITEM_JSON_H_
#define LENGTHWISE_CORE_JSON_ITEM_JSON_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

#include "core/json/document.h"
#include "core/rows/owned_item.h"

namespace lengthwise {

// Of members that are no part of the item.
using Keys = std::span<const std::string_view>;

struct TensorType {
  std::string_view name;  // The wire name.
  DType dtype = DType::kFloat32;
};

// Reads tensors of the given types. Keys are wire names; one with dots
// may also be written as nested objects. `role` is "input" or "output".
absl::StatusOr<NamedTensors> TensorsFromJson(const Json& object, std::string_view role,
                                             std::span<const TensorType> types, Keys skipped = {});

// The same for those of a signature's inputs or outputs that callers know.
absl::StatusOr<NamedTensors> TensorsFromJson(const Json& object, std::span<const Leaf> leaves,
                                             Keys skipped = {});

// Reads "top_k=3" or "input_type=query" from a command line. A value that is not JSON is a string.
absl::StatusOr<std::pair<std::string, nlohmann::json>> ParseParameter(std::string_view text);

struct OwnedText {
  std::string text;
  std::optional<std::string> pair;
};

struct TextKeys {
  std::string text = "text";
  std::string pair = "text_pair";
};

// Reads "a", {"text": "a"} or {"text": "a", "text_pair": "b"}. Nothing if the item is not text.
absl::StatusOr<std::optional<OwnedText>> TextFromJson(const Json& item, Keys skipped = {},
                                                      const TextKeys& keys = {});

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_JSON_ITEM_JSON_H_
