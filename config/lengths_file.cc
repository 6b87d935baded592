#include "config/lengths_file.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "re2/re2.h"

#include "core/base/line_reader.h"
#include "core/base/parse.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

constexpr int64_t kMostHeadingsKept = 5;
constexpr int64_t kLongest = int64_t{1} << 31;

// Drops a comment, quotes, and the empty columns that a spreadsheet leaves after a value. A
// spreadsheet's errors, such as #N/A and #DIV/0!, are values.
std::string_view Bare(std::string_view line) {
  static const RE2 error(R"(["']?#(N/A|[A-Z/0_]+[!?])["',; \t]*)");
  if (line.find('#') <= 1 && RE2::FullMatch(line, error)) return line;
  line = line.substr(0, line.find('#'));
  line = line.substr(0, line.find_last_not_of(",; \t") + 1);
  if (line.size() >= 2 && (line.front() == '"' || line.front() == '\'') &&
      line.back() == line.front()) {
    line = line.substr(1, line.size() - 2);
  }
  return absl::StripAsciiWhitespace(line);
}

// A title has a word, or no digit at all. Anything else, such as "~12", is a bad length.
bool IsHeading(std::string_view text) {
  static const RE2 bad_length(
      R"((?i)(n/?a|null|none|nan|inf(inity)?|[-+.?]|["']?#.*|[-+.]?\pN.*|[\[{].*))");
  static const RE2 digit(R"(\pN)");
  static const RE2 word(R"(\pL{2})");
  return !RE2::FullMatch(text, bad_length) &&
         (!RE2::PartialMatch(text, digit) || RE2::PartialMatch(text, word));
}

// As in "about 12". Just above the lengths, it is as likely to be the first of them.
bool MayBeLength(std::string_view heading) {
  static const RE2 qualified(R"(\pL+[.:]?\s+\d+)");
  return RE2::FullMatch(heading, qualified);
}

absl::Status NotALength(std::string_view text) {
  const bool several = std::ranges::any_of(text, absl::ascii_isdigit) &&
                       text.find_first_of(",; \t") != std::string_view::npos;
  return Invalid("expected a whole number from 1 to %d, got %s%s", kLongest, Quote(text),
                 several ? "; put one length on each line, with no other column or separator" : "");
}

// "1.000" is a thousand in much of Europe, where smaller numbers would have no point.
bool MayBeThousands(std::string_view text) { return text.size() <= 7 && text.ends_with(".000"); }

}  // namespace

absl::StatusOr<LengthsFile> ReadLengths(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(path));
  LengthsFile file;
  absl::Status last_heading;
  absl::Status ambiguous;
  bool any_without_point = false;
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<std::string_view> line, lines.Next());
    if (!line) break;
    const std::string_view text = Bare(*line);
    if (text.empty()) continue;
    if (const std::optional<int64_t> length = ParseWholeNumber(text);
        length && *length >= 1 && *length <= kLongest) {
      ABSL_RETURN_IF_ERROR(last_heading);
      file.lengths.push_back(*length);
      any_without_point |= !absl::StrContains(text, '.');
      if (ambiguous.ok() && MayBeThousands(text)) {
        ambiguous = Invalid("%s: %s could be %d or %d000; write it with no point", lines.Where(),
                            Quote(text), *length, *length);
      }
      if (any_without_point) ABSL_RETURN_IF_ERROR(ambiguous);
    } else if (file.lengths.empty() && IsHeading(text)) {
      if (++file.heading_lines <= kMostHeadingsKept) file.headings.emplace_back(text);
      last_heading = !MayBeLength(text)
                         ? absl::OkStatus()
                         : Invalid(
                               "%s: %s could be a length or a heading; leave only the number, "
                               "or start the line with #",
                               lines.Where(), Quote(text));
    } else {
      return About(lines.Where(), NotALength(text));
    }
  }
  if (file.lengths.empty()) return Invalid("%s has no lengths; put one on each line", lines.name());
  return file;
}

}  // namespace lengthwise
