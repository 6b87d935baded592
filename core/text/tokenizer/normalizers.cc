#include "core/text/tokenizer/normalizers.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "utf8proc.h"

#include "core/text/tokenizer/pattern.h"

namespace lengthwise::tokenizer {
namespace {

// Builds a text from what `rewrite(code, span, result)` appends for each character.
template <typename Rewrite>
Aligned ByChar(Piece text, const Rewrite& rewrite) {
  Aligned result;
  result.text.reserve(text.text.size());
  result.spans.reserve(text.text.size());
  ForEachChar(text, [&](char32_t code, Span span) { rewrite(code, span, result); });
  return result;
}

Aligned Without(CharClass kind, Piece text) {
  return ByChar(text, [&](char32_t code, Span span, Aligned& result) {
    if (!Is(code, kind)) result.Append(code, span);
  });
}

void AppendLower(char32_t code, Span span, Aligned& result) {
  if (code == U'İ') return result.Append("i\u0307", span);
  result.Append(
      Is(code, CharClass::kUpper) ? utf8proc_tolower(static_cast<utf8proc_int32_t>(code)) : code,
      span);
}

bool IsHan(char32_t code) {
  constexpr auto kBlocks = std::to_array<std::pair<char32_t, char32_t>>({{0x3400, 0x4DBF},
                                                                         {0x4E00, 0x9FFF},
                                                                         {0xF900, 0xFAFF},
                                                                         {0x20000, 0x2A6DF},
                                                                         {0x2A700, 0x2B81F},
                                                                         {0x2B920, 0x2CEAF},
                                                                         {0x2F800, 0x2FA1F}});
  return code >= kBlocks.front().first && std::ranges::any_of(kBlocks, [&](const auto& block) {
           return code >= block.first && code <= block.second;
         });
}

struct Bert {
  Aligned operator()(Piece text) const {
    Aligned result = ByChar(text, [&](char32_t code, Span span, Aligned& spaced) {
      if (clean && Is(code, CharClass::kControl)) return;
      const bool stands_apart = space_han && IsHan(code);
      if (stands_apart) spaced.Append(' ', span);
      spaced.Append(clean && Is(code, CharClass::kSpace) ? ' ' : code, span);
      if (stands_apart) spaced.Append(' ', span);
    });
    if (std::ranges::all_of(result.text, absl::ascii_isascii)) {
      if (lowercase) absl::AsciiStrToLower(&result.text);
      return result;
    }
    if (strip_accents) result = Without(CharClass::kAccent, NormalForm()(result.piece()).piece());
    return lowercase ? Lowercase(result.piece()) : result;
  }

  bool clean;
  bool space_han;
  bool strip_accents;
  bool lowercase;
};

struct Strip {
  Aligned operator()(Piece piece) const {
    size_t begin = 0;
    size_t end = piece.text.size();
    for (size_t at = begin; left && at < end && Is(NextChar(piece.text, at), CharClass::kSpace);) {
      begin = at;
    }
    for (size_t at = end;
         right && at > begin && Is(PreviousChar(piece.text, at), CharClass::kSpace);) {
      end = at;
    }
    Aligned result;
    result.Append(piece.Slice(begin, end));
    return result;
  }

  bool left;
  bool right;
};

struct Replace {
  Aligned operator()(Piece piece) const {
    Aligned result;
    size_t copied = 0;
    const uint32_t start = piece.spans.front().begin;
    pattern(piece.text, [&](size_t begin, size_t end) {
      result.Append(piece.Slice(std::exchange(copied, end), begin));
      result.Append(content, end == 0 ? Span{start, start} : piece.spans[end - 1]);
      return true;
    });
    result.Append(piece.Slice(copied, piece.text.size()));
    return result;
  }

  Pattern pattern;
  std::string content;
};

struct Prepend {
  Aligned operator()(Piece piece) const {
    Aligned result;
    result.Append(prefix, piece.spans.front());
    result.Append(piece);
    return result;
  }

  std::string prefix;
};

}  // namespace

Aligned Lowercase(Piece text) { return ByChar(text, AppendLower); }

Normalizer ReadNormalizer(const Component& step) {
  const std::string type = step.type();
  if (type == "BertNormalizer") {
    const bool lowercase = step.Flag("lowercase", true);
    return Bert{.clean = step.Flag("clean_text", true),
                .space_han = step.Flag("handle_chinese_chars", true),
                .strip_accents = step.Flag("strip_accents", lowercase),
                .lowercase = lowercase};
  }
  if (type == "NFD" || type == "NFKD" || type == "NFC" || type == "NFKC") {
    return NormalForm{.compatible = type.starts_with("NFK"), .composed = type.ends_with('C')};
  }
  if (type == "Lowercase") return Lowercase;
  if (type == "StripAccents") return std::bind_front(Without, CharClass::kMark);
  if (type == "Strip") return Strip{step.Flag("strip_left", true), step.Flag("strip_right", true)};
  if (type == "Replace") return Replace{ReadPattern(step["pattern"]), step["content"].String()};
  if (type == "Prepend") return Prepend{step["prepend"].String()};
  if (type == "Precompiled") return ReadPrecompiled(step);
  step.FailAsUnknown();
}

}  // namespace lengthwise::tokenizer
