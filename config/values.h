// Single values as people write them, in a file, a flag or a variable.
#ifndef LENGTHWISE_CONFIG_VALUES_H_
#define LENGTHWISE_CONFIG_VALUES_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"

#include "core/base/time.h"
#include "lengthwise/annotation.h"

namespace lengthwise {

// Errors read on from a name: "must be a whole number, got 'x'".
absl::StatusOr<int64_t> ParseInteger(std::string_view text);
absl::StatusOr<Number> ParseNumber(std::string_view text);  // Also true, false, .inf and .nan.
absl::StatusOr<bool> ParseSwitch(std::string_view text);    // on, off, true, false, yes, no, 1, 0.
absl::StatusOr<Duration> ParseTime(std::string_view text);  // "2ms", "1.5 s", "0".
absl::StatusOr<int64_t> ParseBytes(std::string_view text);  // "1048576", "64MiB", "1 GB".

// The index of `text` in `choices`, in any letter case, and with '-' for '_'.
absl::StatusOr<size_t> ParseChoice(std::string_view text,
                                   std::span<const std::string_view> choices);

}  // namespace lengthwise

#endif  // LENGTHWISE_CONFIG_VALUES_H_
