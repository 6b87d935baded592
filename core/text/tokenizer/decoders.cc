#include "core/text/tokenizer/decoders.h"

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

#include "core/json/json.h"
#include "core/text/tokenizer/byte_level.h"
#include "core/text/tokenizer/pattern.h"
#include "core/text/unicode.h"

namespace lengthwise::tokenizer {
namespace {

using Spellings = std::vector<std::string>;

std::string Utf8Of(char32_t code) {
  std::string text;
  AppendChar(code, text);
  return text;
}

struct WordPiece {
  void operator()(Spellings& spellings) const {
    for (std::string& spelling : spellings) {
      if (&spelling != spellings.data()) {
        spelling.starts_with(prefix) ? spelling.erase(0, prefix.size()) : spelling.insert(0, " ");
      }
      if (cleanup) CleanUp(spelling);
    }
  }

  // One after another, since each can make the next one's pattern.
  static void CleanUp(std::string& spelling) {
    using Change = std::pair<std::string_view, std::string_view>;
    for (const Change& change : {Change(" .", "."),
                                 {" ?", "?"},
                                 {" !", "!"},
                                 {" ,", ","},
                                 {" ' ", "'"},
                                 {" n't", "n't"},
                                 {" 'm", "'m"},
                                 {" do not", " don't"},
                                 {" 's", "'s"},
                                 {" 've", "'ve"},
                                 {" 're", "'re"}}) {
      absl::StrReplaceAll({change}, &spelling);
    }
  }

  std::string prefix;
  bool cleanup;
};

// A spelling from outside the alphabet, such as an added token's, stands for itself.
std::string BytesSpelled(const std::string& spelling) {
  std::string bytes;
  for (size_t at = 0; at < spelling.size();) {
    const auto* const found = std::ranges::find(kByteChars, NextChar(spelling, at));
    if (found == kByteChars.end()) return spelling;
    bytes.push_back(static_cast<char>(found - kByteChars.begin()));
  }
  return bytes;
}

void ByteLevel(Spellings& spellings) {
  std::string bytes;
  for (const std::string& spelling : spellings) bytes += BytesSpelled(spelling);
  spellings = {AsUtf8(bytes)};
}

struct Metaspace {
  void operator()(Spellings& spellings) const {
    for (std::string& spelling : spellings) {
      const bool dropped = prepends && &spelling == spellings.data();
      absl::StrReplaceAll({{mark, dropped ? "" : " "}}, &spelling);
    }
  }

  std::string mark;
  bool prepends;
};

struct WordSuffix {
  void operator()(Spellings& spellings) const {
    for (std::string& spelling : spellings) {
      absl::StrReplaceAll({{suffix, &spelling == &spellings.back() ? "" : " "}}, &spelling);
    }
  }

  std::string suffix;
};

struct Replace {
  void operator()(Spellings& spellings) const {
    for (std::string& spelling : spellings) {
      std::string replaced;
      size_t copied = 0;
      pattern(spelling, [&](size_t begin, size_t end) {
        replaced.append(spelling, copied, begin - copied).append(content);
        copied = end;
        return true;
      });
      spelling = replaced.append(spelling, copied);
    }
  }

  Pattern pattern;
  std::string content;
};

// Runs of "<0xE2>" become their text, or U+FFFD for each if they are not UTF-8.
void ByteFallback(Spellings& spellings) {
  Spellings decoded;
  std::string run;
  const auto end_run = [&] {
    if (FindInvalidUtf8(run) != std::string::npos) {
      decoded.insert(decoded.end(), run.size(), "\uFFFD");
    } else if (!run.empty()) {
      decoded.push_back(run);
    }
    run.clear();
  };
  for (std::string& spelling : spellings) {
    if (std::string byte; spelling.size() == 6 && spelling.starts_with("<0x") &&
                          spelling.ends_with('>') &&
                          absl::HexStringToBytes(spelling.substr(3, 2), &byte)) {
      run += byte;
    } else {
      end_run();
      decoded.push_back(std::move(spelling));
    }
  }
  end_run();
  spellings = std::move(decoded);
}

void Fuse(Spellings& spellings) { spellings = {absl::StrJoin(spellings, "")}; }

struct Strip {
  void operator()(Spellings& spellings) const {
    for (std::string& spelling : spellings) {
      std::string_view rest = spelling;
      for (int n = 0; n < start && rest.starts_with(mark); ++n) rest.remove_prefix(mark.size());
      for (int n = 0; n < stop && rest.ends_with(mark); ++n) rest.remove_suffix(mark.size());
      spelling = std::string(rest);
    }
  }

  std::string mark;
  int start;
  int stop;
};

}  // namespace

Decoder ReadDecoder(const Component& step) {
  const std::string type = step.type();
  if (type == "WordPiece") return WordPiece{step["prefix"].String(), step.Flag("cleanup", true)};
  if (type == "ByteLevel") return ByteLevel;
  if (type == "Metaspace") {
    return Metaspace{
        Utf8Of(step["replacement"].Char()),
        step.StringOr("prepend_scheme", "") != "never" && step.Flag("add_prefix_space", true)};
  }
  if (type == "BPEDecoder") return WordSuffix{step["suffix"].String()};
  if (type == "Replace") return Replace{ReadPattern(step["pattern"]), step["content"].String()};
  if (type == "ByteFallback") return ByteFallback;
  if (type == "Fuse") return Fuse;
  if (type == "Strip") {
    return Strip{Utf8Of(step["content"].Char()), step["start"].Count(), step["stop"].Count()};
  }
  step.FailAsUnknown();
}

}  // namespace lengthwise::tokenizer
