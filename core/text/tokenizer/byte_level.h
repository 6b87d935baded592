// GPT-2's alphabet, in which a printable character stands for each byte.
#ifndef LENGTHWISE_CORE_TEXT_TOKENIZER_BYTE_LEVEL_H_
#define LENGTHWISE_CORE_TEXT_TOKENIZER_BYTE_LEVEL_H_

#include <array>

namespace lengthwise::tokenizer {

// A byte that is printable in Latin-1 stands for itself. The others take U+0100 onwards, in order.
inline constexpr std::array<char32_t, 256> kByteChars = [] {
  std::array<char32_t, 256> chars{};
  char32_t spare = chars.size();
  for (char32_t byte = 0; byte < chars.size(); ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    chars[byte] = printable ? byte : spare++;
  }
  return chars;
}();

}  // namespace lengthwise::tokenizer

#endif  // LENGTHWISE_CORE_TEXT_TOKENIZER_BYTE_LEVEL_H_
