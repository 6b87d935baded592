// One text or a pair, as the tokens that a model takes.
#ifndef LENGTHWISE_CORE_TEXT_ENCODING_H_
#define LENGTHWISE_CORE_TEXT_ENCODING_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/text/tokenizer.h"

namespace lengthwise {

// The end of a text that is lost.
enum class TruncationSide : uint8_t { kRight, kLeft };

struct Truncation {
  size_t max_tokens = SIZE_MAX;  // With the template's.
  TruncationSide side = TruncationSide::kRight;
};

struct Encoding {
  Tokens tokens;
  bool truncated = false;
};

// Requires valid UTF-8.
Encoding Encode(const Tokenizer& tokenizer, std::string_view text,
                std::optional<std::string_view> pair, Truncation truncation);

// The same for all the tokens of a text or a pair. Of a pair the longer loses first.
Encoding Fit(const Tokenizer& tokenizer, TokenRange first, std::optional<TokenRange> second,
             Truncation truncation);

// `tokens` in runs of at most `size`, each of which repeats the last `overlap` of the one before.
// There is always one. Requires overlap < size.
std::vector<TokenRange> CutIntoWindows(TokenRange tokens, size_t size, size_t overlap);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_TEXT_ENCODING_H_
