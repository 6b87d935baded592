// Built with JSON_DIAGNOSTIC_POSITIONS, by which the library keeps each value's place in the text.
// That makes values larger, so only this file has it; the library gives such a build a namespace
// of its own.
#include "nlohmann/json.hpp"

#include "core/json/json.h"

namespace lengthwise {

std::map<std::string, std::string> MembersAsWritten(std::string_view object) {
  const nlohmann::json parsed = nlohmann::json::parse(object);
  std::map<std::string, std::string> members;
  for (const auto& [key, value] : parsed.items()) {
    // The library misplaces the start of a string that has escapes.
    members[key] = value.is_string()
                       ? value.dump()
                       : object.substr(value.start_pos(), value.end_pos() - value.start_pos());
  }
  return members;
}

}  // namespace lengthwise
