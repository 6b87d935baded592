#include "core/text/unicode.h"

#include <algorithm>
#include <array>
#include <vector>

#include "utf8proc.h"

namespace lengthwise {
namespace {

constexpr size_t kCodePoints = 0x110000;

// Each lasts until the next begins.
struct Run {
  uint32_t first;
  uint16_t classes;
};

std::vector<uint16_t> ClassesOfEachChar() {
  static constexpr Run kRuns[] = {// NOLINT(modernize-avoid-c-arrays)
#include "core/text/unicode_table.inc"
                                  {kCodePoints, 0}};
  std::vector<uint16_t> classes;
  classes.reserve(kCodePoints);
  for (size_t run = 1; run < std::size(kRuns); ++run) {
    classes.resize(kRuns[run].first, kRuns[run - 1].classes);
  }
  return classes;
}

// The character's size, or a negative number if it is not UTF-8.
utf8proc_ssize_t Decode(std::string_view text, size_t at, utf8proc_int32_t& code) {
  code = static_cast<uint8_t>(text[at]);
  if (code < 0x80) return 1;
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&text[at]),
                          static_cast<utf8proc_ssize_t>(text.size() - at), &code);
}

}  // namespace

bool Is(char32_t code, CharClass kind) {
  static const auto& classes = *new std::vector(ClassesOfEachChar());
  return (classes[code] & static_cast<uint16_t>(kind)) != 0;
}

size_t FindInvalidUtf8(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size();) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t size = Decode(bytes, at, code);
    if (size < 0) return at;
    at += size;
  }
  return std::string_view::npos;
}

char32_t NextChar(std::string_view text, size_t& at) {
  utf8proc_int32_t code = 0;
  at += Decode(text, at, code);
  return code;
}

char32_t PreviousChar(std::string_view text, size_t& at) {
  while (ContinuesChar(text[--at])) {
  }
  size_t start = at;
  return NextChar(text, start);
}

void AppendChar(char32_t code, std::string& text) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  std::array<char, 4> bytes{};
  text.append(bytes.data(), utf8proc_encode_char(static_cast<utf8proc_int32_t>(code),
                                                 reinterpret_cast<uint8_t*>(bytes.data())));
}

size_t CountChars(std::string_view text) {
  return text.size() - std::ranges::count_if(text, ContinuesChar);
}

CharIndex::CharIndex(std::string_view text) : text_(text) {
  for (size_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || !ContinuesChar(text[at])) starts_.push_back(at);
  }
}

std::string_view CharIndex::Slice(size_t begin, size_t end) const {
  return text_.substr(ByteOf(begin), ByteOf(std::max(begin, end)) - ByteOf(begin));
}

}  // namespace lengthwise
