#include "core/json/json_writer.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "nlohmann/json.hpp"

#include "core/json/json.h"

namespace lengthwise {

JsonWriter& JsonWriter::Value(std::string_view text) {
  const auto is_plain = [](char c) { return absl::ascii_isprint(c) && c != '"' && c != '\\'; };
  if (!std::ranges::all_of(text, is_plain)) return Append(FormatJson(text));
  Append("\"").out_.append(text) += '"';
  return *this;
}

}  // namespace lengthwise
