#include "core/text/tokenizer/pre_tokenizers.h"

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "core/base/status.h"
#include "core/text/tokenizer/byte_level.h"
#include "core/text/tokenizer/pattern.h"

namespace lengthwise::tokenizer {
namespace {

// ByteLevel's own, which the file does not hold.
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// What becomes of a delimiter.
enum class Behavior : uint8_t { kRemoved, kIsolated, kWithPrevious, kWithNext, kContiguous };

Behavior ReadBehavior(const Component& step) {
  const std::string name = step.StringOr("behavior", "Isolated");
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "MergedWithPrevious") return Behavior::kWithPrevious;
  if (name == "MergedWithNext") return Behavior::kWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  step.Fail("the behavior " + Quote(name) + " is not supported");
}

// The text is a row of parts, each a delimiter or not. A word is one or more of them.
struct Split {
  bool operator()(Piece text, OnWord on_word) const {
    size_t word_begin = 0;
    size_t word_end = 0;
    std::optional<bool> after_delimiter;
    const auto flush = [&] {
      const bool dropped = behavior == Behavior::kRemoved && after_delimiter == true;
      return word_begin == word_end || dropped || on_word(text.Slice(word_begin, word_end));
    };
    const auto add_part = [&](size_t end, bool matched) {
      const bool delimiter = matched != invert;
      if (after_delimiter && !Joins(*after_delimiter, delimiter)) {
        if (!flush()) return false;
        word_begin = word_end;
      }
      word_end = end;
      after_delimiter = delimiter;
      return true;
    };
    const auto add_gap = [&](size_t end) { return end == word_end || add_part(end, false); };
    const auto add_match = [&](size_t begin, size_t end) {
      return add_gap(begin) && add_part(end, true);
    };
    return pattern(text.text, add_match) && add_gap(text.text.size()) && flush();
  }

  bool Joins(bool after_delimiter, bool delimiter) const {
    if (behavior == Behavior::kWithPrevious) return delimiter && !after_delimiter;
    if (behavior == Behavior::kWithNext) return after_delimiter && !delimiter;
    return behavior == Behavior::kContiguous && delimiter == after_delimiter;
  }

  Pattern pattern;
  Behavior behavior;
  bool invert = false;  // The delimiters are what does not match.
};

Split AtEach(CharClass kind, Behavior behavior) {
  return {CharPattern([kind](char32_t code) { return Is(code, kind); }), behavior};
}

Split AtEach(char32_t delimiter, Behavior behavior) {
  return {CharPattern([delimiter](char32_t code) { return code == delimiter; }), behavior};
}

bool PrefixSpace(Piece text, OnWord on_word) {
  if (text.text.starts_with(' ')) return on_word(text);
  Aligned spaced;
  spaced.Append(' ', text.spans.front());
  spaced.Append(text);
  return on_word(spaced.piece());
}

bool SpellBytes(Piece word, OnWord on_word) {
  Aligned spelled;
  spelled.spans.reserve(2 * word.text.size());
  for (size_t at = 0; at < word.text.size(); ++at) {
    spelled.Append(kByteChars[static_cast<uint8_t>(word.text[at])], word.spans[at]);
  }
  return on_word(spelled.piece());
}

// Makes spaces visible.
struct Metaspace {
  bool operator()(Piece text, OnWord on_word) const {
    Aligned marked;
    marked.spans.reserve(text.text.size() + sizeof(mark));
    ForEachChar(text, [&](char32_t code, Span span) {
      const bool prefixed = marked.text.empty() && (always || (first && span.begin == 0));
      if (prefixed && code != ' ' && code != mark) marked.Append(mark, span);
      marked.Append(code == ' ' ? mark : code, span);
    });
    return on_word(marked.piece());
  }

  char32_t mark;
  bool always;  // Whether each word is to begin with the mark,
  bool first;   // or the one that begins the caller's text.
};

void AddMetaspace(const Component& step, std::vector<PreTokenizer>& steps) {
  const char32_t mark = step["replacement"].Char();
  const std::string scheme =
      step.StringOr("prepend_scheme", step.Flag("add_prefix_space", true) ? "always" : "never");
  steps.emplace_back(Metaspace{mark, scheme == "always", scheme == "first"});
  if (step.Flag("split", true)) steps.emplace_back(AtEach(mark, Behavior::kWithNext));
}

void AddSteps(const Component& step, std::vector<PreTokenizer>& steps) {
  const auto add = [&](PreTokenizer next) { steps.push_back(std::move(next)); };
  const std::string type = step.type();
  if (type == "BertPreTokenizer") {
    add(AtEach(CharClass::kSpace, Behavior::kRemoved));
    add(AtEach(CharClass::kPunctuation, Behavior::kIsolated));
  } else if (type == "ByteLevel") {
    if (step.Flag("add_prefix_space", true)) add(PrefixSpace);
    if (step.Flag("use_regex", true)) add(Split{RegexPattern(kGpt2Words), Behavior::kIsolated});
    add(SpellBytes);
  } else if (type == "CharDelimiterSplit") {
    add(AtEach(step["delimiter"].Char(), Behavior::kRemoved));
  } else if (type == "Digits") {
    add(AtEach(CharClass::kNumeric, step.Flag("individual_digits", false) ? Behavior::kIsolated
                                                                          : Behavior::kContiguous));
  } else if (type == "Metaspace") {
    AddMetaspace(step, steps);
  } else if (type == "Punctuation") {
    add(AtEach(CharClass::kPunctuation, ReadBehavior(step)));
  } else if (type == "Split") {
    add(Split{ReadPattern(step["pattern"]), ReadBehavior(step), step.Flag("invert", false)});
  } else if (type == "Whitespace" || type == "WhitespaceSplit") {
    add(AtEach(CharClass::kSpace, Behavior::kRemoved));
    if (type == "Whitespace") add(AtEach(CharClass::kWord, Behavior::kContiguous));
  } else {
    step.FailAsUnknown();
  }
}

}  // namespace

std::vector<PreTokenizer> ReadPreTokenizers(const Component& component) {
  // Each is a level of recursion.
  constexpr size_t kMostSteps = 64;
  std::vector<PreTokenizer> steps;
  for (const Component& step : component.Steps("pretokenizers")) AddSteps(step, steps);
  if (steps.size() > kMostSteps) component.Fail("has too many steps");
  return steps;
}

}  // namespace lengthwise::tokenizer
