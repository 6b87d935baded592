#include "core/text/tokenizer/added_tokens.h"

#include <algorithm>

namespace lengthwise::tokenizer {
namespace {

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && Is(PreviousChar(text, begin), CharClass::kWord)) ||
         (end < text.size() && Is(NextChar(text, end), CharClass::kWord));
}

size_t BeforeSpaces(std::string_view text, size_t begin, size_t least) {
  for (size_t at = begin; at > least && Is(PreviousChar(text, at), CharClass::kSpace);) begin = at;
  return std::max(begin, least);
}

size_t AfterSpaces(std::string_view text, size_t end) {
  for (size_t at = end; at < text.size() && Is(NextChar(text, at), CharClass::kSpace);) end = at;
  return end;
}

}  // namespace

void AddedTokens::Add(std::string_view content, Entry entry) {
  contents_.Insert(content, static_cast<int32_t>(entries_.size()));
  entries_.push_back(entry);
}

bool AddedTokens::Split(Piece piece, OnPart on_part) const {
  const std::string_view text = piece.text;
  const auto report = [&](size_t begin, size_t end, std::optional<int32_t> id) {
    return begin >= end || on_part(piece.Slice(begin, end), id);
  };
  size_t done = 0;
  for (size_t at = 0; at < text.size() && !entries_.empty();) {
    const std::optional<Trie::Match> match = contents_.LongestPrefix(text.substr(at));
    size_t begin = at;
    at += match ? match->size : 1;
    if (!match) continue;
    const Entry& entry = entries_[match->value];
    if (entry.single_word && TouchesWord(text, begin, at)) continue;
    if (entry.strips_left) begin = BeforeSpaces(text, begin, done);
    const size_t end = entry.strips_right ? AfterSpaces(text, std::max(at, done)) : at;
    if (!report(done, begin, std::nullopt) || !report(begin, end, entry.id)) return false;
    done = end;
  }
  return report(done, text.size(), std::nullopt);
}

}  // namespace lengthwise::tokenizer
