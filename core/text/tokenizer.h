// Text to token ids, exactly as Hugging Face's `tokenizers` does it.
#ifndef LENGTHWISE_CORE_TEXT_TOKENIZER_H_
#define LENGTHWISE_CORE_TEXT_TOKENIZER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace lengthwise {

// A range of the caller's text, counted in characters.
struct Span {
  bool operator==(const Span&) const = default;

  uint32_t begin = 0;
  uint32_t end = 0;
};

struct Token {
  static constexpr int8_t kNoSequence = -1;

  // Whether the template put it there. A special token that was typed in the text is not.
  bool from_template() const { return sequence == kNoSequence; }

  int32_t id = 0;
  Span span;
  uint32_t word = 0;  // Equal for the pieces of one word.

  // At the ends of the token's own text. Some templates take them out of `span`.
  uint32_t spaces_before = 0;
  uint32_t spaces_after = 0;

  uint8_t type = 0;
  int8_t sequence = kNoSequence;  // 0 for the first text of a pair, and 1 for the second.
};

using Tokens = std::vector<Token>;
using TokenRange = std::span<const Token>;

// Immutable, so any number of threads may share one.
class Tokenizer {
 public:
  // Reads a tokenizer.json, except for its padding and truncation. With `lower_case`, text is put
  // in lower case first unless the file already says so. InvalidArgument names what is malformed,
  // or the component that is not supported.
  static absl::StatusOr<std::unique_ptr<const Tokenizer>> Parse(std::string_view json,
                                                                bool lower_case = false);

  virtual ~Tokenizer() = default;

  // The tokens of valid UTF-8, without the template's. It may stop once it has more than `enough`.
  // Throws if a regular expression of the file's runs past its limit.
  virtual Tokens Split(std::string_view text, size_t enough = SIZE_MAX) const = 0;

  // What the model takes: one text or a pair, in the template.
  //   [hi], [there]  ->  [CLS] hi [SEP] there [SEP]
  virtual Tokens Join(TokenRange first, std::optional<TokenRange> second,
                      bool add_special_tokens = true) const = 0;

  // How many tokens Join adds.
  virtual size_t Added(bool pair) const = 0;

  // The vocabulary's entry, such as "##ing". Nothing if there is none.
  virtual std::optional<std::string_view> Spelling(int64_t id) const = 0;
  virtual bool IsSpecial(int64_t id) const = 0;
  virtual std::optional<int32_t> unknown_id() const = 0;

  // Whether a piece that goes on with a word has a prefix that says so.
  virtual bool MarksSubwords() const = 0;

  // From spellings back to text.
  virtual std::string Decode(std::vector<std::string> spellings) const = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_TEXT_TOKENIZER_H_
