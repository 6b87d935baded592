#include "core/base/catching.h"

#include <algorithm>
#include <new>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace lengthwise {
namespace {

// A status travels in gRPC's metadata, which is limited to 8 KB.
constexpr size_t kLongestMessage = 600;

// TorchScript puts the cause, which may run over several lines, after a listing of the model's
// source. Its first line is like "RuntimeError: ...".
std::string_view AfterListing(std::string_view text) {
  const size_t listing_end = text.rfind("<--- HERE");
  for (size_t at = text.find('\n', listing_end); at != std::string_view::npos;
       at = text.find('\n', at + 1)) {
    const std::string_view rest = text.substr(at + 1);
    const std::string_view word = rest.substr(0, rest.find_first_of(" \n"));
    if (word.ends_with("Error:") || word.ends_with("Exception:")) return rest;
  }
  return text.substr(text.rfind('\n') + 1);
}

std::string Shorten(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (absl::StrContains(text, "TorchScript interpreter")) text = AfterListing(text);
  text = text.substr(0, text.find("\nException raised from"));
  std::string line(text.substr(0, kLongestMessage));
  std::ranges::replace_if(line, [](char c) { return !absl::ascii_isprint(c); }, ' ');
  absl::RemoveExtraAsciiWhitespace(&line);
  return line;
}

}  // namespace

absl::Status FromException(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return absl::ResourceExhaustedError("out of memory");
  }
  const std::string text = Shorten(error.what());
  // Compiled models and TorchScript keep only the text of what was thrown inside them.
  const bool out_of_memory = absl::StrContainsIgnoreCase(text, "out of memory") ||
                             absl::StrContains(text, "can't allocate memory") ||
                             absl::StrContains(text, "std::bad_alloc");
  return {out_of_memory ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal, text};
}

}  // namespace lengthwise
