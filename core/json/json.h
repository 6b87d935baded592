// JSON text, in and out.
#ifndef LENGTHWISE_CORE_JSON_JSON_H_
#define LENGTHWISE_CORE_JSON_JSON_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace lengthwise {

// Copying and writing a value recurse, and each level costs the parser memory.
inline constexpr int kDeepestJson = 64;

// Parses one value without throwing. InvalidArgument says where `text` goes wrong.
absl::StatusOr<nlohmann::json> ParseJson(std::string_view text);

// Visits each line of a file, or the first `most`, with its number. An error names the line.
absl::Status ForEachLine(const std::filesystem::path& file,
                         absl::FunctionRef<absl::Status(std::string_view, int64_t line)> visit,
                         int64_t most = INT64_MAX);

// Likewise, with each line parsed.
absl::Status ForEachJsonLine(
    const std::filesystem::path& file,
    absl::FunctionRef<absl::Status(const nlohmann::json&, int64_t line)> visit);

// On one line. Bytes that are not UTF-8 become U+FFFD, here and in AsUtf8.
std::string FormatJson(const nlohmann::json& value);
std::string AsUtf8(std::string_view bytes);

// Each member of an object, with its numbers exactly as they were written, since a double may not
// hold them. Requires that ParseJson has read `object` as one.
std::map<std::string, std::string> MembersAsWritten(std::string_view object);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_JSON_JSON_H_
