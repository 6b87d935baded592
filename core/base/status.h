// Making statuses, and the pieces of their messages.
#ifndef LENGTHWISE_CORE_BASE_STATUS_H_
#define LENGTHWISE_CORE_BASE_STATUS_H_

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"

namespace lengthwise {

// `text` in single quotes, escaped and shortened, so that a caller's text cannot forge a log line
// or outgrow a status message.
std::string Quote(std::string_view text);

// "did you mean 'x'?" if one of `choices` is close to `given`, otherwise "use one of: x, y".
std::string Suggest(std::string_view given, std::span<const std::string_view> choices);

// `status` with "subject: " before its message. OK stays OK; the code and payloads are kept.
absl::Status About(std::string_view subject, const absl::Status& status);

template <typename... Args>
absl::Status Invalid(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_BASE_STATUS_H_
