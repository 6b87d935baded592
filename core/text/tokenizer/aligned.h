// Text that remembers where in the caller's text each of its characters came from.
#ifndef LENGTHWISE_CORE_TEXT_TOKENIZER_ALIGNED_H_
#define LENGTHWISE_CORE_TEXT_TOKENIZER_ALIGNED_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/text/tokenizer.h"
#include "core/text/unicode.h"

namespace lengthwise::tokenizer {

// A part of an Aligned, which it borrows.
struct Piece {
  Piece Slice(size_t begin, size_t end) const {
    return {.text = text.substr(begin, end - begin), .spans = spans.subspan(begin, end - begin)};
  }

  // Requires begin < end.
  Span SpanOf(size_t begin, size_t end) const { return {spans[begin].begin, spans[end - 1].end}; }

  std::string_view text;
  std::span<const Span> spans;  // One for each byte.
};

// One character of a rewritten text. It takes the place of as many of the old text's characters as
// it `consumes`; none if it is inserted.
struct Edit {
  char32_t code = 0;
  int consumes = 1;
};

struct Aligned {
  // Each character comes from itself.
  static Aligned Of(std::string_view text);

  // Spans are handed out by position: an edit has that of the first character that it consumes, or
  // if it is inserted, that of the last one consumed. Requires that `old` is not empty.
  static Aligned Edited(Piece old, std::span<const Edit> edits);

  Piece piece() const { return {.text = text, .spans = spans}; }

  void Clear() {
    text.clear();
    spans.clear();
  }

  void Append(char32_t code, Span span) {
    AppendChar(code, text);
    while (spans.size() < text.size()) spans.push_back(span);
  }

  void Append(std::string_view more, Span span) {
    text.append(more);
    spans.resize(text.size(), span);
  }

  void Append(Piece more) {
    text.append(more.text);
    spans.insert(spans.end(), more.spans.begin(), more.spans.end());
  }

  std::string text;
  std::vector<Span> spans;
};

// Calls `visit(code, span)` for each character.
template <typename Visitor>
void ForEachChar(Piece piece, const Visitor& visit) {
  for (size_t at = 0; at < piece.text.size();) {
    const Span span = piece.spans[at];
    visit(NextChar(piece.text, at), span);
  }
}

}  // namespace lengthwise::tokenizer

#endif  // LENGTHWISE_CORE_TEXT_TOKENIZER_ALIGNED_H_
