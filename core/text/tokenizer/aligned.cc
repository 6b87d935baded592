#include "core/text/tokenizer/aligned.h"

#include <algorithm>
#include <cstdint>

namespace lengthwise::tokenizer {

Aligned Aligned::Of(std::string_view text) {
  Aligned aligned{.text = std::string(text)};
  aligned.spans.reserve(text.size());
  uint32_t chars = 0;
  for (const char byte : text) {
    if (!ContinuesChar(byte)) ++chars;
    aligned.spans.push_back({chars - 1, chars});
  }
  return aligned;
}

Aligned Aligned::Edited(Piece old, std::span<const Edit> edits) {
  Aligned edited;
  edited.spans.reserve(old.text.size());
  const uint32_t start = old.spans.front().begin;
  size_t at = 0;
  for (const Edit& edit : edits) {
    if (edit.consumes > 0) {
      edited.Append(edit.code, old.spans[std::min(at, old.text.size() - 1)]);
    } else {
      edited.Append(edit.code, at == 0 ? Span{start, start} : old.spans[at - 1]);
    }
    for (int left = edit.consumes; left > 0 && at < old.text.size(); --left) NextChar(old.text, at);
  }
  return edited;
}

}  // namespace lengthwise::tokenizer
