#include "core/base/parse.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"

namespace lengthwise {

std::optional<int64_t> ParseWholeNumber(std::string_view text) {
  if (int64_t whole = 0; absl::SimpleAtoi(text, &whole)) return whole;
  constexpr double kLargestExact = 0x1p53;
  double real = 0;
  if (text.starts_with('_') || !absl::SimpleAtod(absl::StrReplaceAll(text, {{"_", ""}}), &real) ||
      real != std::trunc(real) || std::abs(real) > kLargestExact) {
    return std::nullopt;
  }
  return static_cast<int64_t>(real);
}

std::optional<Duration> ParseTimeSpan(std::string_view text) {
  const std::string plain =
      absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripAsciiWhitespace(text)),
                          {{" ", ""}, {"µ", "u"}, {"min", "m"}});
  if (ParseWholeNumber(plain) == 0) return Duration::zero();
  // Past this, adding it to the time of day would overflow.
  constexpr absl::Duration kLongest = absl::Hours(24 * 365 * 200);
  absl::Duration time;
  if (!absl::ParseDuration(plain, &time) || time < absl::ZeroDuration() ||
      time == absl::InfiniteDuration())
    return std::nullopt;
  return absl::ToChronoNanoseconds(std::min(time, kLongest));
}

std::string PercentDecode(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    std::string byte;
    const bool escaped = text.size() >= 3 && text.starts_with('%') &&
                         absl::HexStringToBytes(text.substr(1, 2), &byte);
    decoded += escaped ? byte.front() : text.front();
    text.remove_prefix(escaped ? 3 : 1);
  }
  return decoded;
}

}  // namespace lengthwise
