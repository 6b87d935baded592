// The second stage: text to words.
#ifndef LENGTHWISE_CORE_TEXT_TOKENIZER_PRE_TOKENIZERS_H_
#define LENGTHWISE_CORE_TEXT_TOKENIZER_PRE_TOKENIZERS_H_

#include <functional>
#include <vector>

#include "absl/functional/function_ref.h"

#include "core/text/tokenizer/aligned.h"
#include "core/text/tokenizer/component.h"

namespace lengthwise::tokenizer {

// Takes a word, which lasts only for the call and is never empty. Returns whether to go on.
using OnWord = absl::FunctionRef<bool(Piece)>;

// Requires a text that is not empty. False if it was told to stop.
using PreTokenizer = std::function<bool(Piece text, OnWord on_word)>;

// Each splits the words of the one before.
std::vector<PreTokenizer> ReadPreTokenizers(const Component& component);

}  // namespace lengthwise::tokenizer

#endif  // LENGTHWISE_CORE_TEXT_TOKENIZER_PRE_TOKENIZERS_H_
