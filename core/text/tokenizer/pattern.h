// What a component searches a text for.
#ifndef LENGTHWISE_CORE_TEXT_TOKENIZER_PATTERN_H_
#define LENGTHWISE_CORE_TEXT_TOKENIZER_PATTERN_H_

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

#include "core/text/tokenizer/component.h"

namespace lengthwise::tokenizer {

// Takes a range of bytes, and returns whether to go on.
using OnMatch = absl::FunctionRef<bool(size_t begin, size_t end)>;

// Reports matches that do not overlap, from the left. False if it was told to stop.
using Pattern = std::function<bool(std::string_view text, OnMatch on_match)>;

// In Oniguruma's default syntax. A search that backtracks past that library's limit throws.
Pattern RegexPattern(std::string_view regex);

Pattern LiteralPattern(std::string literal);

// Each such character is a match of its own.
Pattern CharPattern(std::function<bool(char32_t)> test);

// {"String": " "} or {"Regex": " {2,}"}
Pattern ReadPattern(const Component& pattern);

}  // namespace lengthwise::tokenizer

#endif  // LENGTHWISE_CORE_TEXT_TOKENIZER_PATTERN_H_
