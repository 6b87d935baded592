// Tokens such as [MASK], which are found in the text before it is split into words.
#ifndef LENGTHWISE_CORE_TEXT_TOKENIZER_ADDED_TOKENS_H_
#define LENGTHWISE_CORE_TEXT_TOKENIZER_ADDED_TOKENS_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"

#include "core/text/tokenizer/aligned.h"
#include "core/text/tokenizer/trie.h"

namespace lengthwise::tokenizer {

class AddedTokens {
 public:
  struct Entry {
    int32_t id = 0;
    bool single_word = false;   // It is not found inside a word.
    bool strips_left = false;   // It takes the spaces before it,
    bool strips_right = false;  // or those after it.
  };

  // Takes a part of the text, never empty, with its id if it is an added token. Returns whether to
  // go on.
  using OnPart = absl::FunctionRef<bool(Piece part, std::optional<int32_t> id)>;

  void Add(std::string_view content, Entry entry);

  // The leftmost wins, and then the longest. False if it was told to stop.
  bool Split(Piece piece, OnPart on_part) const;

 private:
  Trie contents_;
  std::vector<Entry> entries_;
};

}  // namespace lengthwise::tokenizer

#endif  // LENGTHWISE_CORE_TEXT_TOKENIZER_ADDED_TOKENS_H_
