#include "core/base/parse.h"

#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"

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

}  // namespace lengthwise
