#include "core/annotation/formula.h"

#include <algorithm>
#include <limits>
#include <set>

#include "absl/container/inlined_vector.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

#include "core/annotation/signature.h"
#include "core/base/parse.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

constexpr size_t kLongestFormula = 4096;
constexpr int kDeepestNesting = 64;

}  // namespace

// Recursive descent; each rule appends its steps to `steps_`.
class Formula::Parser {
 public:
  Parser(std::string_view text, std::span<const std::string> labels)
      : rest_(text), labels_(labels) {}

  absl::StatusOr<std::vector<Step>> Parse() && {
    ABSL_RETURN_IF_ERROR(Sum(0));
    if (Take("/")) return Invalid("lengths are whole, so divide with // rather than /");
    if (!rest_.empty()) return Expected("one of + - * // %");
    return std::move(steps_);
  }

 private:
  absl::Status Sum(int depth) {
    ABSL_RETURN_IF_ERROR(Product(depth));
    while (true) {
      const bool add = Take("+");
      if (!add && !Take("-")) return absl::OkStatus();
      ABSL_RETURN_IF_ERROR(Product(depth));
      steps_.push_back({.op = add ? Op::kAdd : Op::kSubtract});
    }
  }

  absl::Status Product(int depth) {
    ABSL_RETURN_IF_ERROR(Factor(depth));
    while (true) {
      Op op = Op::kMultiply;
      if (Take("//")) {
        op = Op::kDivide;
      } else if (Take("%")) {
        op = Op::kModulo;
      } else if (!Take("*")) {
        return absl::OkStatus();
      }
      ABSL_RETURN_IF_ERROR(Factor(depth));
      steps_.push_back({.op = op});
    }
  }

  absl::Status Factor(int depth) {
    if (depth > kDeepestNesting) return Invalid("nests more than %d deep", kDeepestNesting);
    if (Take("+")) return Factor(depth + 1);
    if (Take("-")) {
      steps_.push_back({.op = Op::kNumber, .operand = 0});
      ABSL_RETURN_IF_ERROR(Factor(depth + 1));
      steps_.push_back({.op = Op::kSubtract});
      return absl::OkStatus();
    }
    if (Take("(")) {
      ABSL_RETURN_IF_ERROR(Sum(depth + 1));
      return Close();
    }
    const std::string_view word = TakeWord();
    if (word.empty()) return Expected("a whole number, a label or a bracket");
    if (absl::EqualsIgnoreCase(word, "min")) return Extreme(Op::kMin, depth + 1);
    if (absl::EqualsIgnoreCase(word, "max")) return Extreme(Op::kMax, depth + 1);
    return absl::ascii_isdigit(word.front()) ? Literal(word) : Label(word);
  }

  absl::Status Extreme(Op op, int depth) {
    if (!Take("(")) return Expected("'(' after min or max");
    ABSL_RETURN_IF_ERROR(Sum(depth));
    if (!Take(",")) return Expected("a second argument to min or max");
    do {
      ABSL_RETURN_IF_ERROR(Sum(depth));
      steps_.push_back({.op = op});
    } while (Take(","));
    return Close();
  }

  absl::Status Literal(std::string_view word) {
    const std::optional<int64_t> value = ParseWholeNumber(word);
    if (!value) return Invalid("%s is not a whole number of 64 bits", Quote(word));
    steps_.push_back({.op = Op::kNumber, .operand = *value});
    return absl::OkStatus();
  }

  absl::Status Label(std::string_view word) {
    const auto found = std::ranges::find(labels_, CanonicalLabel(word));
    if (found == labels_.end()) {
      std::vector<std::string_view> known(labels_.begin(), labels_.end());
      std::erase(known, "");
      return Invalid("%s is not a size that a formula can use; %s", Quote(word),
                     Suggest(word, known));
    }
    steps_.push_back({.op = Op::kLabel, .operand = found - labels_.begin()});
    return absl::OkStatus();
  }

  absl::Status Close() {
    if (Take("/")) return Invalid("lengths are whole, so divide with // rather than /");
    return Take(")") ? absl::OkStatus() : Expected("')'");
  }

  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  std::string_view TakeWord() {
    const auto in_word = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
    const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, in_word));
    rest_.remove_prefix(word.size());
    return word;
  }

  absl::Status Expected(std::string_view what) const {
    return Invalid("expected %s at %s", what, rest_.empty() ? "the end" : Quote(rest_));
  }

  std::string_view rest_;
  std::span<const std::string> labels_;
  std::vector<Step> steps_;
};

absl::StatusOr<Formula> Formula::Parse(std::string_view text, std::span<const std::string> labels) {
  if (text.size() > kLongestFormula) return Invalid("is over %d characters", kLongestFormula);
  Formula formula;
  ABSL_ASSIGN_OR_RETURN(formula.steps_, Parser(text, labels).Parse());
  return formula;
}

absl::StatusOr<int64_t> Formula::Apply(Op op, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflow = false;
  if (op == Op::kMin) return std::min(left, right);
  if (op == Op::kMax) return std::max(left, right);
  if (op == Op::kAdd) {
    overflow = __builtin_add_overflow(left, right, &result);
  } else if (op == Op::kSubtract) {
    overflow = __builtin_sub_overflow(left, right, &result);
  } else if (op == Op::kMultiply) {
    overflow = __builtin_mul_overflow(left, right, &result);
  } else if (right == 0) {
    return Invalid("divides by zero");
  } else if (left == std::numeric_limits<int64_t>::min() && right == -1) {
    overflow = true;
  } else {
    // C++ rounds towards zero; Python rounds down.
    const int64_t adjust = left % right != 0 && (left < 0) != (right < 0) ? 1 : 0;
    result = op == Op::kDivide ? left / right - adjust : left % right + adjust * right;
  }
  if (overflow) return Invalid("overflows 64 bits");
  return result;
}

absl::StatusOr<int64_t> Formula::Evaluate(std::span<const int64_t> sizes) const {
  absl::InlinedVector<int64_t, 8> stack;
  for (const Step& step : steps_) {
    if (step.op == Op::kNumber || step.op == Op::kLabel) {
      stack.push_back(step.op == Op::kNumber ? step.operand : sizes[step.operand]);
      continue;
    }
    const int64_t right = stack.back();
    stack.pop_back();
    ABSL_ASSIGN_OR_RETURN(stack.back(), Apply(step.op, stack.back(), right));
  }
  return stack.back();
}

std::vector<int> Formula::Labels() const {
  std::set<int> labels;
  for (const Step& step : steps_) {
    if (step.op == Op::kLabel) labels.insert(static_cast<int>(step.operand));
  }
  return {labels.begin(), labels.end()};
}

}  // namespace lengthwise
