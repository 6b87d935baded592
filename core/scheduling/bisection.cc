#include "core/scheduling/bisection.h"

namespace lengthwise {

std::optional<Bisection::Part> Bisection::Next() {
  if (next_.empty() && failed_.size() == 1) {
    const auto [first, count] = failed_.front();
    next_ = {{.first = first, .count = count / 2},
             {.first = first + count / 2, .count = count - count / 2}};
    failed_.clear();
  } else if (next_.empty()) {
    for (const auto [first, count] : failed_) {
      for (size_t row = first; row < first + count; ++row) next_.push_back({row, 1});
    }
    failed_.clear();
  }
  if (next_.empty()) return std::nullopt;
  const Part part = next_.front();
  next_.pop_front();
  return part;
}

}  // namespace lengthwise
