// Unicode's normal forms, with spans. Characters that are newer than the reference's tables stay as
// they are.
#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "utf8proc.h"

#include "core/text/tokenizer/normalizers.h"

namespace lengthwise::tokenizer {
namespace {

constexpr size_t kLongestDecomposition = 18;
constexpr char32_t kFirstCombiningChar = 0x300;

int CombiningClass(const Edit& edit) {
  return Is(edit.code, CharClass::kUnstable)
             ? utf8proc_get_property(static_cast<utf8proc_int32_t>(edit.code))->combining_class
             : 0;
}

std::vector<Edit> Decompose(Piece text, bool compatible) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  std::vector<Edit> edits;
  edits.reserve(text.text.size());
  ForEachChar(text, [&](char32_t code, Span /*span*/) {
    if (!Is(code, CharClass::kUnstable)) return edits.push_back({.code = code});
    std::array<utf8proc_int32_t, kLongestDecomposition> parts{};
    const utf8proc_ssize_t count = utf8proc_decompose_char(
        static_cast<utf8proc_int32_t>(code), parts.data(), parts.size(), options, nullptr);
    for (utf8proc_ssize_t i = 0; i < count; ++i) {
      edits.push_back({.code = static_cast<char32_t>(parts[i]), .consumes = i == 0 ? 1 : 0});
    }
  });
  for (auto end = edits.begin(); end != edits.end();) {
    const auto begin = std::find_if(end, edits.end(), CombiningClass);
    end = std::find_if_not(begin, edits.end(), CombiningClass);
    if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, CombiningClass);
  }
  return edits;
}

std::optional<char32_t> ComposePair(char32_t first, char32_t second) {
  if (second < kFirstCombiningChar) return std::nullopt;
  std::array pair = {static_cast<utf8proc_int32_t>(first), static_cast<utf8proc_int32_t>(second)};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  const bool joined = utf8proc_normalize_utf32(pair.data(), pair.size(), options) == 1;
  const auto code = static_cast<char32_t>(pair[0]);
  return joined && code != first && Is(code, CharClass::kUnstable) ? std::optional(code)
                                                                   : std::nullopt;
}

void Compose(std::vector<Edit>& edits) {
  size_t kept = 0;
  std::optional<size_t> starter;
  for (const Edit edit : edits) {
    const int rank = CombiningClass(edit);
    const bool reaches =
        starter && (*starter + 1 == kept || CombiningClass(edits[kept - 1]) < rank);
    if (const auto both = reaches ? ComposePair(edits[*starter].code, edit.code) : std::nullopt) {
      edits[*starter] = {.code = *both, .consumes = edits[*starter].consumes + edit.consumes};
      continue;
    }
    if (rank == 0) starter = kept;
    edits[kept++] = edit;
  }
  edits.resize(kept);
}

}  // namespace

Aligned NormalForm::operator()(Piece text) const {
  if (std::ranges::all_of(text.text, absl::ascii_isascii)) {
    Aligned same;
    same.Append(text);
    return same;
  }
  std::vector<Edit> edits = Decompose(text, compatible);
  if (composed) Compose(edits);
  return Aligned::Edited(text, edits);
}

}  // namespace lengthwise::tokenizer
