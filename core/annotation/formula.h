// Integer arithmetic that gives an output's length from its inputs' sizes.
#ifndef LENGTHWISE_CORE_ANNOTATION_FORMULA_H_
#define LENGTHWISE_CORE_ANNOTATION_FORMULA_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace lengthwise {

// Integers, labels, + - * // % as in Python, brackets, min and max: "(l_wave - 400) // 320 + 1".
class Formula {
 public:
  // `labels` are the names that `text` may use; an empty one holds a place.
  static absl::StatusOr<Formula> Parse(std::string_view text, std::span<const std::string> labels);

  // `sizes` lines up with the labels given to Parse. Fails on overflow or division by zero.
  absl::StatusOr<int64_t> Evaluate(std::span<const int64_t> sizes) const;

  // The indices of the labels that it reads, ascending.
  std::vector<int> Labels() const;

 private:
  class Parser;

  enum class Op : uint8_t {
    kNumber,
    kLabel,
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kModulo,
    kMin,
    kMax
  };
  struct Step {
    Op op;
    int64_t operand = 0;
  };

  static absl::StatusOr<int64_t> Apply(Op op, int64_t left, int64_t right);

  std::vector<Step> steps_;  // In postfix order.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ANNOTATION_FORMULA_H_
