// The members of a JSON object that came from a file. Each error says what was expected.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_FORMAT_MEMBERS_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_FORMAT_MEMBERS_H_

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"

namespace lengthwise::graph {

// How a file starts if it was cloned without Git LFS.
inline constexpr std::string_view kGitLfsPointer = "version https://git-lfs";

inline absl::StatusOr<const nlohmann::json*> ListOf(const nlohmann::json& object, const char* key) {
  if (object.contains(key) && object[key].is_array()) return &object[key];
  return Invalid("`%s` must be a list", key);
}

inline absl::StatusOr<const nlohmann::json*> ObjectOf(const nlohmann::json& object,
                                                      const char* key) {
  if (object.contains(key) && object[key].is_object()) return &object[key];
  return Invalid("`%s` must be an object", key);
}

inline absl::StatusOr<std::string> TextOf(const nlohmann::json& object, const char* key) {
  if (object.contains(key) && object[key].is_string()) return object[key].get<std::string>();
  return Invalid("`%s` must be a string", key);
}

inline absl::StatusOr<int64_t> AsCount(const nlohmann::json& value) {
  if (value.is_number_unsigned() && value.get<uint64_t>() <= INT64_MAX) return value.get<int64_t>();
  return Invalid("expected a whole number from 0 on, got %s", value.type_name());
}

// A member from a later release may change what the object means, so it cannot be skipped.
inline absl::Status ExpectMembers(const nlohmann::json& object,
                                  std::initializer_list<std::string_view> known) {
  for (const auto& member : object.items()) {
    if (std::ranges::find(known, member.key()) == known.end())
      return Invalid("has the unknown member %s; upgrade Lengthwise", Quote(member.key()));
  }
  return absl::OkStatus();
}

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_FORMAT_MEMBERS_H_
