// What must hold of any tokenizer, on any text.
#ifndef LENGTHWISE_TESTS_FUZZ_TEXT_CHECK_H_
#define LENGTHWISE_TESTS_FUZZ_TEXT_CHECK_H_

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/absl_check.h"

#include "core/text/encoding.h"
#include "core/text/unicode.h"

namespace lengthwise::fuzz {

// Requires valid UTF-8.
inline void CheckTokenizer(const Tokenizer& tokenizer, std::string_view text, size_t limit) {
  const Tokens all = tokenizer.Split(text);
  const Tokens some = tokenizer.Split(text, limit);
  ABSL_CHECK(some.size() == all.size() || (some.size() > limit && some.size() < all.size()));
  ABSL_CHECK(
      std::ranges::equal(some, TokenRange(all).first(some.size()), {}, &Token::id, &Token::id))
      << "stopping early changed a token";

  std::vector<std::string> spellings;
  const size_t characters = CountChars(text);
  for (const Token& token : tokenizer.Join(all, all)) {
    ABSL_CHECK(token.span.begin <= token.span.end && token.span.end <= characters);
    if (const auto spelling = tokenizer.Spelling(token.id)) spellings.emplace_back(*spelling);
  }
  ABSL_CHECK_EQ(FindInvalidUtf8(tokenizer.Decode(std::move(spellings))), std::string_view::npos);

  const size_t most = tokenizer.Added(/*pair=*/true) + limit;
  for (const TruncationSide side : {TruncationSide::kRight, TruncationSide::kLeft}) {
    const Encoding pair = Encode(tokenizer, text, text, {most, side});
    ABSL_CHECK_EQ(pair.truncated, 2 * all.size() > limit);
    ABSL_CHECK_LE(pair.tokens.size(), most);
  }
}

}  // namespace lengthwise::fuzz

#endif  // LENGTHWISE_TESTS_FUZZ_TEXT_CHECK_H_
