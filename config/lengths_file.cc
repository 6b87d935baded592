#include "config/lengths_file.h"

#include <optional>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

#include "core/base/line_reader.h"
#include "core/base/status.h"

namespace lengthwise {

absl::StatusOr<std::vector<int64_t>> ReadLengths(const std::string& path) {
  constexpr int64_t kLongest = int64_t{1} << 31;
  ABSL_ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(path));
  std::vector<int64_t> lengths;
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<std::string_view> line, lines.Next());
    if (!line) break;
    int64_t& length = lengths.emplace_back();
    if (absl::SimpleAtoi(absl::StripSuffix(*line, ".0"), &length) && length >= 1 &&
        length <= kLongest)
      continue;
    return Invalid(
        "%s: expected a whole number from 1 to %d, got %s; leave one length on each line, with no "
        "header and no other column",
        lines.Where(), kLongest, Quote(*line));
  }
  if (lengths.empty()) return Invalid("%s has no lengths; put one on each line", lines.name());
  return lengths;
}

}  // namespace lengthwise
