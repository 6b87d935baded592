// The text form of a shape.
#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include "core/annotation/dtype.h"
#include "core/annotation/signature.h"
#include "core/base/parse.h"
#include "core/base/status.h"
#include "lengthwise/annotation.h"

namespace lengthwise {
namespace {

bool IsWord(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char letter) {
    return absl::ascii_isalnum(letter) || letter == '_';
  });
}

absl::StatusOr<Axis> ParseAxis(std::string_view text) {
  if (text == "b" || text == "B") return Axis{.kind = Axis::Kind::kBatch, .label = "b"};
  if (text == "..." || text == "..") return Axis{.kind = Axis::Kind::kAny, .label = ".."};
  if (text.size() > 2 && text.front() == '.' && text.back() == '.') {
    return Axis{.kind = Axis::Kind::kAny, .label = std::string(text)};
  }
  if (text.size() > 2 && text[1] == '_' && IsWord(text)) {
    const std::string label = CanonicalLabel(text);
    if (label[0] == 'l') return Axis{.kind = Axis::Kind::kLength, .label = label};
    if (label[0] == 'm') return Axis{.kind = Axis::Kind::kModel, .label = label};
  }
  if (text == "-1") {
    return Invalid(
        "axis -1 does not say how it varies; write b for the batch, l_NAME for a length "
        "that is padded, or m_NAME for a size that is not");
  }
  if (const std::optional<int64_t> size = ParseWholeNumber(text); size && *size >= 0) {
    return Axis{.kind = Axis::Kind::kFixed, .label = absl::StrCat(*size), .size = *size};
  }
  return Invalid("axis %s is none of b, l_NAME, m_NAME, a whole number, .. or .NAME.", Quote(text));
}

}  // namespace

absl::StatusOr<Shape> ParseShape(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if ((text.starts_with('(') && text.ends_with(')')) ||
      (text.starts_with('[') && text.ends_with(']'))) {
    text = absl::StripAsciiWhitespace(text.substr(1, text.size() - 2));
  }
  if (text.ends_with(',')) text.remove_suffix(1);  // Python's "(b,)".
  Shape shape;
  if (text.empty()) return shape;
  for (const std::string_view part : absl::StrSplit(text, ',')) {
    if (shape.size() == kMostAxes) return Invalid("a shape has at most %d axes", kMostAxes);
    ABSL_ASSIGN_OR_RETURN(Axis axis, ParseAxis(absl::StripAsciiWhitespace(part)));
    shape.push_back(std::move(axis));
  }
  return shape;
}

std::string FormatShape(const Shape& shape) {
  const auto label = [](std::string* out, const Axis& axis) { out->append(axis.label); };
  return absl::StrCat("(", absl::StrJoin(shape, ", ", label), ")");
}

std::string CanonicalLabel(std::string_view label) {
  std::string canonical(absl::StripAsciiWhitespace(label));
  if (canonical.starts_with("L_") || canonical.starts_with("M_")) {
    canonical[0] = absl::ascii_tolower(canonical[0]);
  }
  return canonical;
}

}  // namespace lengthwise
