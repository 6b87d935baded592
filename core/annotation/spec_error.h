// Errors that say which part of a spec is at fault, so that a file reader can add its line.
#ifndef LENGTHWISE_CORE_ANNOTATION_SPEC_ERROR_H_
#define LENGTHWISE_CORE_ANNOTATION_SPEC_ERROR_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

#include "core/base/status.h"

namespace lengthwise {

inline constexpr std::string_view kSpecPathPayload = "lengthwise/spec_path";

// One entry of a spec, such as {"inputs/0", "input 'ids'"}.
struct SpecEntry {
  // `status`, as a fault in this entry's `key`. OK stays OK.
  absl::Status Blame(std::string_view key, const absl::Status& status) const {
    absl::Status blamed = About(subject, status);
    blamed.SetPayload(kSpecPathPayload, absl::Cord(absl::StrCat(path, "/", key)));
    return blamed;
  }

  template <typename... Args>
  absl::Status Fault(std::string_view key, const absl::FormatSpec<Args...>& format,
                     const Args&... args) const {
    return Blame(key, Invalid(format, args...));
  }

  std::string path;
  std::string subject;
};

// "inputs/0/range", or empty if `status` blames no entry.
inline std::string SpecPath(const absl::Status& status) {
  return std::string(status.GetPayload(kSpecPathPayload).value_or(absl::Cord()));
}

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ANNOTATION_SPEC_ERROR_H_
