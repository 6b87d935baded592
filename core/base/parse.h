// Reading values as people type them.
#ifndef LENGTHWISE_CORE_BASE_PARSE_H_
#define LENGTHWISE_CORE_BASE_PARSE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/time.h"

namespace lengthwise {

// Reads "12", and also "12.0", "1.2e1" and "1_000", as other programs write whole numbers.
std::optional<int64_t> ParseWholeNumber(std::string_view text);

// Reads "2ms", "1.5 s", "1m30s", "5 min" and "0". Nothing if it is negative or infinite.
std::optional<Duration> ParseTimeSpan(std::string_view text);

// "a%2Fb" is "a/b". A % that begins no escape stays.
std::string PercentDecode(std::string_view text);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_BASE_PARSE_H_
