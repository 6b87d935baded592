#include "config/values.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

#include "core/base/parse.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

std::string Lowered(std::string_view text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
}

}  // namespace

absl::StatusOr<int64_t> ParseInteger(std::string_view text) {
  if (const std::optional<int64_t> whole = ParseWholeNumber(text)) return *whole;
  return Invalid("must be a whole number, got %s", Quote(text));
}

absl::StatusOr<Number> ParseNumber(std::string_view text) {
  const std::string plain =
      absl::StrReplaceAll(Lowered(text), {{".inf", "inf"}, {".nan", "nan"}, {"_", ""}});
  if (plain == "true" || plain == "false") return plain == "true" ? 1 : 0;
  char* end = nullptr;
  errno = 0;
  const Number number = std::strtold(plain.c_str(), &end);
  if (!plain.empty() && end == plain.c_str() + plain.size() && errno == 0) return number;
  return Invalid("must be a number, got %s", Quote(text));
}

absl::StatusOr<bool> ParseSwitch(std::string_view text) {
  const std::string word = Lowered(text);
  if (word == "on" || word == "off") return word == "on";
  if (bool value = false; absl::SimpleAtob(word, &value)) return value;
  return Invalid("must be on or off, got %s", Quote(text));
}

absl::StatusOr<Duration> ParseTime(std::string_view text) {
  const std::optional<Duration> time = ParseTimeSpan(text);
  if (time && *time <= std::chrono::days(365)) return *time;
  return Invalid("must be a time with a unit, such as 500us, 2ms or 30s, up to a year, got %s",
                 Quote(text));
}

absl::StatusOr<int64_t> ParseBytes(std::string_view text) {
  constexpr auto kUnits = std::to_array<std::pair<std::string_view, double>>({{"ki", 0x1p10},
                                                                              {"mi", 0x1p20},
                                                                              {"gi", 0x1p30},
                                                                              {"k", 1e3},
                                                                              {"m", 1e6},
                                                                              {"g", 1e9},
                                                                              {"", 1}});
  const std::string lowered = Lowered(text);
  std::string_view digits = absl::StripSuffix(lowered, "b");
  const auto* const unit = std::ranges::find_if(
      kUnits, [&](const auto& candidate) { return absl::ConsumeSuffix(&digits, candidate.first); });
  double count = 0;
  if (absl::SimpleAtod(digits, &count) && count * unit->second >= 1 &&
      count * unit->second < 0x1p60) {
    return static_cast<int64_t>(count * unit->second);
  }
  return Invalid("must be a size such as 64MiB, got %s", Quote(text));
}

absl::StatusOr<size_t> ParseChoice(std::string_view text,
                                   std::span<const std::string_view> choices) {
  const std::string word = absl::StrReplaceAll(Lowered(text), {{"-", "_"}});
  const auto found = std::ranges::find(choices, word);
  if (found != choices.end()) return found - choices.begin();
  return Invalid("cannot be %s; %s", Quote(text), Suggest(word, choices));
}

}  // namespace lengthwise
