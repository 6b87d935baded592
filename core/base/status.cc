#include "core/base/status.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace lengthwise {
namespace {

constexpr size_t kLongestQuote = 80;

// Levenshtein distance, ignoring letter case.
size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const bool same = absl::ascii_tolower(letter) == absl::ascii_tolower(to[j - 1]);
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (same ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

std::string Quote(std::string_view text) {
  return absl::StrCat("'", absl::CHexEscape(text.substr(0, kLongestQuote)),
                      text.size() > kLongestQuote ? "...'" : "'");
}

std::string Suggest(std::string_view given, std::span<const std::string_view> choices) {
  given = given.substr(0, kLongestQuote);
  std::vector<std::string_view> closest;
  size_t least = std::min<size_t>(2, given.size() / 2);
  for (const std::string_view choice : choices) {
    const size_t distance = EditDistance(given, choice);
    if (distance < least) closest.clear();
    if (distance <= least) closest.push_back(choice);
    least = std::min(least, distance);
  }
  if (closest.size() == 1) return absl::StrCat("did you mean '", closest.front(), "'?");
  if (choices.empty()) return "there are none";
  return absl::StrCat("use one of: ", absl::StrJoin(choices, ", "));
}

absl::Status About(std::string_view subject, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status result(status.code(), absl::StrCat(subject, ": ", status.message()));
  status.ForEachPayload(
      [&](std::string_view key, const absl::Cord& payload) { result.SetPayload(key, payload); });
  return result;
}

}  // namespace lengthwise
