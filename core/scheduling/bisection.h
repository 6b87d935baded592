// Finds the rows that make a batch fail, so that the others still get their answers.
#ifndef LENGTHWISE_CORE_SCHEDULING_BISECTION_H_
#define LENGTHWISE_CORE_SCHEDULING_BISECTION_H_

#include <cstddef>
#include <deque>
#include <optional>
#include <vector>

namespace lengthwise {

// A part that fails is halved. If both halves fail there may be many rows at fault, and theirs run
// alone. So the search runs each row at most three more times on average.
class Bisection {
 public:
  struct Part {
    size_t first = 0;
    size_t count = 0;
  };

  // For a batch of two or more rows that has failed.
  explicit Bisection(size_t rows) : failed_({{.first = 0, .count = rows}}) {}

  // The rows to run next; nothing once each row has succeeded or has failed alone.
  std::optional<Part> Next();

  // For a part from Next that has several rows.
  void Failed(Part part) { failed_.push_back(part); }

 private:
  std::deque<Part> next_;
  std::vector<Part> failed_;  // Of the latest halves.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_SCHEDULING_BISECTION_H_
