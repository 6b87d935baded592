// What a Json stands for in simdjson. Only core/json/ includes it.
#ifndef LENGTHWISE_CORE_JSON_PLACE_H_
#define LENGTHWISE_CORE_JSON_PLACE_H_

#include <optional>
#include <string>
#include <string_view>

#include "simdjson.h"

#include "core/json/document.h"

namespace lengthwise {

// Begins the string that stands for a bare NaN or Infinity, to tell it from a text that spells it.
inline constexpr std::string_view kBareMark("\0bare ", 6);

struct Json::Place {
  std::optional<simdjson::dom::element> value;
  std::string path;
};

// Visits what is not a list, in lists of any depth. Stops when `visit` gives false.
template <typename Visitor>
bool ForEachElement(simdjson::dom::element value, const Visitor& visit) {
  if (!value.is_array()) return visit(value);
  const simdjson::dom::array items = value.get_array().value_unsafe();
  for (const auto item : items) {  // NOLINT(readability-use-anyofallof): it is no range.
    if (!ForEachElement(item, visit)) return false;
  }
  return true;
}

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_JSON_PLACE_H_
