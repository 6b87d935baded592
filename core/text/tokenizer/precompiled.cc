// SentencePiece's character map: a uint32 size, a Darts-clone double array of that many bytes, then
// replacements that each end in NUL.
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "utf8proc.h"

#include "core/text/tokenizer/normalizers.h"

namespace lengthwise::tokenizer {
namespace {

// A grapheme of fewer bytes is looked up whole.
constexpr size_t kLongGrapheme = 6;

class Precompiled {
 public:
  explicit Precompiled(const Component& map) {
    std::string bytes;
    uint32_t size = 0;
    if (!absl::Base64Unescape(map.String(), &bytes)) map.Fail("expected base64");
    if (bytes.size() >= sizeof size) std::memcpy(&size, bytes.data(), sizeof size);
    if (size == 0 || size % sizeof(uint32_t) != 0 || size > bytes.size() - sizeof size) {
      map.Fail("is cut short");
    }
    units_.resize(size / sizeof(uint32_t));
    std::memcpy(units_.data(), bytes.data() + sizeof size, size);
    replacements_ = bytes.substr(sizeof size + size);
    if (FindInvalidUtf8(replacements_) != std::string::npos) map.Fail("is not UTF-8");
  }

  Aligned operator()(Piece piece) const {
    const std::string_view text = piece.text;
    std::vector<Edit> edits;
    edits.reserve(text.size());
    utf8proc_int32_t state = 0;
    size_t begin = 0;
    size_t at = 0;
    for (auto last = static_cast<utf8proc_int32_t>(NextChar(text, at)); at < text.size();) {
      const size_t end = at;
      const auto code = static_cast<utf8proc_int32_t>(NextChar(text, at));
      if (utf8proc_grapheme_break_stateful(last, code, &state)) {
        AddGrapheme(text.substr(begin, end - begin), edits);
        begin = end;
      }
      last = code;
    }
    AddGrapheme(text.substr(begin), edits);
    return Aligned::Edited(piece, edits);
  }

 private:
  void AddGrapheme(std::string_view grapheme, std::vector<Edit>& edits) const {
    if (grapheme.size() < kLongGrapheme && Replace(grapheme, edits)) return;
    for (size_t at = 0; at < grapheme.size();) {
      const size_t begin = at;
      const char32_t code = NextChar(grapheme, at);
      if (!Replace(grapheme.substr(begin, at - begin), edits)) edits.push_back({.code = code});
    }
  }

  bool Replace(std::string_view old, std::vector<Edit>& edits) const {
    const std::optional<std::string_view> replacement = Find(old);
    if (!replacement) return false;
    auto left = static_cast<int>(CountChars(old));
    for (size_t at = 0; at < replacement->size();) {
      edits.push_back({.code = NextChar(*replacement, at), .consumes = left > 0 ? 1 : 0});
      left -= edits.back().consumes;
    }
    // With no edit before it the reference loses count, and every later span is shifted.
    if (!edits.empty()) edits.back().consumes += left;
    return true;
  }

  // The replacement for the shortest prefix of `key` that has one.
  std::optional<std::string_view> Find(std::string_view key) const {
    const auto unit_at = [&](size_t index) { return index < units_.size() ? units_[index] : ~0U; };
    const auto offset_of = [](uint32_t unit) { return (unit >> 10) << ((unit & 512) >> 6); };
    size_t index = offset_of(units_.front());
    for (const uint8_t byte : key) {
      index ^= byte;
      const uint32_t unit = unit_at(index);
      if (byte == 0 || (unit & 0x800000FF) != byte) break;
      index ^= offset_of(unit);
      if ((unit & 256) == 0) continue;
      const size_t start = unit_at(index) & 0x7FFFFFFF;
      if (start > replacements_.size() || ContinuesChar(replacements_[start])) break;
      return &replacements_[start];
    }
    return std::nullopt;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace

Normalizer ReadPrecompiled(const Component& step) {
  return Precompiled(step["precompiled_charsmap"]);
}

}  // namespace lengthwise::tokenizer
