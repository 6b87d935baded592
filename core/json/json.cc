#include "core/json/json.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/base/line_reader.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

using nlohmann::json;

constexpr size_t kLongestParseError = 200;

// The library's own builder, which stops at kDeepestJson. Its callback for that takes quadratic
// time on a list of objects.
using Builder =
    nlohmann::detail::json_sax_dom_parser<json,
                                          nlohmann::detail::iterator_input_adapter<const char*>>;

// NOLINTBEGIN(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)
class ShallowBuilder : public Builder {
 public:
  using Builder::Builder;

  bool start_array(size_t size) { return ++depth_ <= kDeepestJson && Builder::start_array(size); }
  bool start_object(size_t size) { return ++depth_ <= kDeepestJson && Builder::start_object(size); }
  bool end_array() { return depth_-- > 0 && Builder::end_array(); }
  bool end_object() { return depth_-- > 0 && Builder::end_object(); }

 private:
  int depth_ = 0;
};
// NOLINTEND(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

// What other languages write, and the parser knows only as a bad character.
std::string HintAt(std::string_view text, size_t bytes_read) {
  const std::string_view rest = text.substr(std::clamp<size_t>(bytes_read, 1, text.size() + 1) - 1);
  for (const std::string_view word : {"NaN", "Infinity"}) {
    if (!rest.starts_with(word)) continue;
    return absl::StrCat("; JSON has no bare ", word,
                        R"(, so write "NaN", "Infinity" or "-Infinity" in quotes)");
  }
  return rest.starts_with("\u00a0") ? "; that is a no-break space, so type an ordinary one" : "";
}

absl::Status NotJson(const json::exception& error, std::string_view hint) {
  // The library's message starts with its own code in brackets, and quotes the text at length.
  std::string_view reason = error.what();
  reason.remove_prefix(reason.find(' ') + 1);
  reason = reason.substr(0, reason.find("; last read")).substr(0, kLongestParseError);
  return Invalid("not valid JSON: %s%s", reason, hint);
}

}  // namespace

absl::StatusOr<json> ParseJson(std::string_view text) {
  json value;
  try {
    if (ShallowBuilder builder(value); json::sax_parse(text, &builder)) return value;
    return Invalid("nests over %d deep", kDeepestJson);
  } catch (const json::parse_error& error) {
    return NotJson(error, HintAt(text, error.byte));
  } catch (const json::exception& error) {
    return NotJson(error, "");
  }
}

absl::Status ForEachLine(const std::filesystem::path& file,
                         absl::FunctionRef<absl::Status(std::string_view, int64_t line)> visit,
                         int64_t most) {
  ABSL_ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file.string()));
  for (int64_t count = 0; count < most; ++count) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<std::string_view> line, lines.Next());
    if (!line) break;
    ABSL_RETURN_IF_ERROR(About(lines.Where(), visit(*line, lines.line_number())));
  }
  return absl::OkStatus();
}

absl::Status ForEachJsonLine(
    const std::filesystem::path& file,
    absl::FunctionRef<absl::Status(const nlohmann::json&, int64_t line)> visit) {
  return ForEachLine(file, [&](std::string_view text, int64_t line) {
    const absl::StatusOr<nlohmann::json> value = ParseJson(text);
    return value.ok() ? visit(*value, line) : value.status();
  });
}

std::string FormatJson(const json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, json::error_handler_t::replace);
}

std::string AsUtf8(std::string_view bytes) { return json::parse(FormatJson(bytes)); }

}  // namespace lengthwise
