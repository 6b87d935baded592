#include "core/text/encoding.h"

#include <algorithm>
#include <tuple>

namespace lengthwise {

Encoding Encode(const Tokenizer& tokenizer, std::string_view text,
                std::optional<std::string_view> pair, Truncation truncation) {
  if (pair) return Fit(tokenizer, tokenizer.Split(text), tokenizer.Split(*pair), truncation);
  const size_t enough =
      truncation.side == TruncationSide::kRight ? truncation.max_tokens : SIZE_MAX;
  return Fit(tokenizer, tokenizer.Split(text, enough), std::nullopt, truncation);
}

Encoding Fit(const Tokenizer& tokenizer, TokenRange first, std::optional<TokenRange> second,
             Truncation truncation) {
  const size_t room =
      truncation.max_tokens - std::min(tokenizer.Added(second.has_value()), truncation.max_tokens);
  TokenRange other = second.value_or(TokenRange());
  const bool truncated = first.size() + other.size() > room;
  if (truncated) {
    const auto keep = [&](TokenRange& tokens, size_t count) {
      tokens = truncation.side == TruncationSide::kRight ? tokens.first(count) : tokens.last(count);
    };
    auto [shorter, longer] =
        first.size() <= other.size() ? std::tie(first, other) : std::tie(other, first);
    keep(shorter, std::min(shorter.size(), room / 2));
    keep(longer, room - shorter.size());
  }
  return {.tokens = tokenizer.Join(first, second ? std::optional(other) : std::nullopt),
          .truncated = truncated};
}

std::vector<TokenRange> CutIntoWindows(TokenRange tokens, size_t size, size_t overlap) {
  std::vector<TokenRange> windows;
  for (; tokens.size() > size; tokens = tokens.subspan(size - overlap)) {
    windows.push_back(tokens.first(size));
  }
  windows.push_back(tokens);
  return windows;
}

}  // namespace lengthwise
