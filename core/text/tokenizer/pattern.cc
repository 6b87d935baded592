#include "core/text/tokenizer/pattern.h"

#include <array>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "oniguruma.h"

#include "core/base/mutex.h"
#include "core/base/status.h"
#include "core/text/unicode.h"

namespace lengthwise::tokenizer {
namespace {

const OnigUChar* Bytes(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.data());
}

std::string Explain(int code, OnigErrorInfo info = {}) {
  std::array<char, ONIG_MAX_ERROR_MESSAGE_LEN> text{};
  onig_error_code_to_str(reinterpret_cast<OnigUChar*>(text.data()), code, &info);
  return text.data();
}

std::shared_ptr<OnigRegexType> Compile(std::string_view regex) {
  // Searching is thread-safe, but compiling fills global tables.
  static Mutex mutex;
  const MutexLock lock(mutex);
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);
  OnigRegex compiled = nullptr;
  OnigErrorInfo info = {};
  const int code = onig_new(&compiled, Bytes(regex), Bytes(regex) + regex.size(), ONIG_OPTION_NONE,
                            encoding, ONIG_SYNTAX_DEFAULT, &info);
  if (code == ONIG_NORMAL) return {compiled, onig_free};
  throw Malformed(absl::StrCat("the regular expression ", Quote(regex), ": ", Explain(code, info)));
}

bool Search(OnigRegex regex, std::string_view text, OnMatch on_match) {
  const auto free = [](OnigRegion* region) { onig_region_free(region, /*free_self=*/1); };
  const std::unique_ptr<OnigRegion, decltype(free)> region(onig_region_new());
  const OnigUChar* const first = Bytes(text);
  const OnigUChar* const last = first + text.size();
  size_t last_end = std::string_view::npos;
  for (size_t at = 0; !text.empty();) {
    const int found =
        onig_search(regex, first, last, first + at, last, region.get(), ONIG_OPTION_NONE);
    if (found == ONIG_MISMATCH) break;
    if (found < 0) throw std::runtime_error("the tokenizer gave up on a text: " + Explain(found));
    const size_t begin = region->beg[0];
    const size_t end = region->end[0];
    if (end != last_end && begin >= at && begin <= end) {
      if (!on_match(begin, end)) return false;
      at = last_end = end;
    } else if (at < text.size()) {
      NextChar(text, at);  // An empty match straight after another does not count.
    } else {
      break;
    }
  }
  return true;
}

}  // namespace

Pattern RegexPattern(std::string_view regex) {
  return [compiled = Compile(regex)](std::string_view text, OnMatch on_match) {
    return Search(compiled.get(), text, on_match);
  };
}

Pattern LiteralPattern(std::string literal) {
  if (literal.empty()) return RegexPattern("");
  return [literal = std::move(literal)](std::string_view text, OnMatch on_match) {
    for (size_t at = text.find(literal); at != std::string_view::npos;
         at = text.find(literal, at + literal.size())) {
      if (!on_match(at, at + literal.size())) return false;
    }
    return true;
  };
}

Pattern CharPattern(std::function<bool(char32_t)> test) {
  return [test = std::move(test)](std::string_view text, OnMatch on_match) {
    for (size_t at = 0; at < text.size();) {
      const size_t begin = at;
      if (test(NextChar(text, at)) && !on_match(begin, at)) return false;
    }
    return true;
  };
}

Pattern ReadPattern(const Component& pattern) {
  return pattern.Has("String") ? LiteralPattern(pattern["String"].String())
                               : RegexPattern(pattern["Regex"].String());
}

}  // namespace lengthwise::tokenizer
