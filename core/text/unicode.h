// Characters, as Hugging Face's `tokenizers` sees them.
#ifndef LENGTHWISE_CORE_TEXT_UNICODE_H_
#define LENGTHWISE_CORE_TEXT_UNICODE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lengthwise {

enum class CharClass : uint16_t {
  kControl = 1 << 0,
  kSpace = 1 << 1,
  kPunctuation = 1 << 2,
  kNumeric = 1 << 3,
  kWord = 1 << 4,
  kAccent = 1 << 5,  // What BERT strips.
  kMark = 1 << 6,    // What StripAccents strips.
  kUpper = 1 << 7,
  kUnstable = 1 << 8,  // Normalization may decompose or move it.
};

bool Is(char32_t code, CharClass kind);

// The offset of the first byte that is not part of valid UTF-8, or npos.
size_t FindInvalidUtf8(std::string_view bytes);

// The rest require valid UTF-8.

inline bool ContinuesChar(char byte) { return (byte & 0xC0) == 0x80; }

// Reads the character that starts at `at`, and moves `at` past it.
char32_t NextChar(std::string_view text, size_t& at);

// Reads the character that ends at `at`, and moves `at` to its start.
char32_t PreviousChar(std::string_view text, size_t& at);

void AppendChar(char32_t code, std::string& text);
size_t CountChars(std::string_view text);

// Where each character of a text begins. It borrows the text.
class CharIndex {
 public:
  explicit CharIndex(std::string_view text);

  // Counts past the end mean the end.
  size_t ByteOf(size_t chars) const { return starts_[std::min(chars, starts_.size() - 1)]; }
  std::string_view Slice(size_t begin, size_t end) const;

 private:
  std::string_view text_;
  std::vector<uint32_t> starts_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_TEXT_UNICODE_H_
