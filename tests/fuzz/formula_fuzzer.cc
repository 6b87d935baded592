// The input is a formula. It is parsed, evaluated at ordinary and extreme sizes, and then used as
// the operand of identities that Python's // and % must satisfy.
#include <array>
#include <limits>
#include <string>

#include "absl/numeric/int128.h"
#include "absl/strings/str_cat.h"

#include "core/annotation/formula.h"
#include "tests/fuzz/input.h"

namespace lengthwise::fuzz {
namespace {

using Sizes = std::array<int64_t, 4>;

constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
constexpr Sizes kSizes[] = {{16000, 3, 0, -7}, {0, 1, 0, 320}, {kMost, 1 << 30, 0, -1}};

absl::StatusOr<Formula> Parse(std::string_view text) {
  static const std::string kLabels[] = {"l_a", "l_b", "", "m_c"};
  return Formula::Parse(text, kLabels);
}

// The brackets may take `text` past the limits on nesting and size, and the division may overflow.
void CheckDivision(std::string_view text, int64_t value, const Sizes& sizes) {
  const absl::StatusOr<Formula> divide = Parse(absl::StrCat("(", text, ") // m_c"));
  const absl::StatusOr<Formula> modulo = Parse(absl::StrCat("(", text, ") % m_c"));
  if (!divide.ok() || !divide->Evaluate(sizes).ok()) return;
  const int64_t divisor = sizes[3];
  const int64_t rest = modulo.value().Evaluate(sizes).value();
  ABSL_CHECK(absl::int128(*divide->Evaluate(sizes)) * divisor + rest == value);
  ABSL_CHECK(divisor > 0 ? rest >= 0 && rest < divisor : rest <= 0 && rest > divisor) << rest;
}

void Fuzz(std::string_view text) {
  const absl::StatusOr<Formula> formula = Parse(text);
  if (!formula.ok()) return CheckRefusal(formula.status());
  for (const Sizes& sizes : kSizes) {
    const absl::StatusOr<int64_t> value = formula->Evaluate(sizes);
    if (!value.ok()) {
      CheckRefusal(value.status());
      continue;
    }
    Sizes only_read = {9, 9, 9, 9};
    for (const int label : formula->Labels()) only_read[label] = sizes[label];
    ABSL_CHECK(formula->Evaluate(only_read) == value) << "it reads a label that it does not list";
    CheckDivision(text, *value, sizes);
  }
}

}  // namespace
}  // namespace lengthwise::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lengthwise::fuzz::Fuzz(lengthwise::fuzz::AsText(data, size));
  return 0;
}
