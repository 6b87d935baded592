#include "core/base/secrets.h"

#include <algorithm>
#include <fstream>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

#include "core/base/status.h"

namespace lengthwise {
namespace {

// A bundle of all the public authorities takes about a quarter of this.
constexpr size_t kMostBytes = size_t{1} << 20;

absl::StatusOr<std::string> ReadFile(std::string_view role, const std::string& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string text(kMostBytes + 1, '\0');
  text.resize(stream.read(text.data(), std::ssize(text)).gcount());
  if (text.empty()) return Invalid("%s %s is missing, empty or unreadable", role, file);
  if (text.size() > kMostBytes) return Invalid("%s %s is over the limit of 1 MiB", role, file);
  return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
}

}  // namespace

absl::StatusOr<std::string> ReadPem(std::string_view role, const std::string& file,
                                    std::string_view kind) {
  if (file.empty()) return "";
  ABSL_ASSIGN_OR_RETURN(std::string text, ReadFile(role, file));
  if (absl::StrContains(text, absl::StrCat(kind, "-----"))) return text;
  return Invalid("%s %s has no %s in PEM form", role, file, kind);
}

absl::StatusOr<std::string> ReadToken(std::string_view role, const std::string& file) {
  if (file.empty()) return "";
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadFile(role, file));
  const std::string_view token = absl::StripAsciiWhitespace(text);
  if (!token.empty() && std::ranges::all_of(token, absl::ascii_isgraph)) return std::string(token);
  return Invalid("%s %s must hold one word of printable ASCII", role, file);
}

}  // namespace lengthwise
