// The unit that is queued, grouped and batched.
#ifndef LENGTHWISE_CORE_ROWS_ROW_H_
#define LENGTHWISE_CORE_ROWS_ROW_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "core/rows/view.h"

namespace lengthwise {

// What padding cannot reconcile: model sizes, runs of axes, and the values of inputs that have no
// batch axis. It borrows its text.
class BatchKey {
 public:
  BatchKey() = default;
  explicit BatchKey(std::string_view text)
      : hash_(text.empty() ? 0 : std::hash<std::string_view>()(text)), text_(text) {}

  auto operator<=>(const BatchKey&) const = default;
  size_t hash() const { return hash_; }

 private:
  size_t hash_ = 0;
  std::string_view text_;
};

// One item that fits its annotation, or one window of it. It borrows all that it points to.
struct Row {
  // How many of its first cells need no computing in a batch, where `before` comes just before it.
  int64_t SharedWith(const Row* before) const { return before == follows ? shared : 0; }

  Lengths lengths;  // One for each of the signature's input lengths.

  // One for each of the signature's inputs, with no batch axis. Unset where the input is derived.
  std::vector<View> inputs;

  BatchKey key;  // Rows share a batch only if their keys are equal.

  // A row of the same request, whose first `shared` cells are this one's too.
  const Row* follows = nullptr;
  int64_t shared = 0;
};

// What a module gave some rows, each output cut to its row's own lengths. Borrowed.
class RowOutputs {
 public:
  RowOutputs() = default;
  RowOutputs(size_t rows, size_t outputs) : outputs_(outputs), views_(rows * outputs) {}

  size_t rows() const { return outputs_ == 0 ? 0 : views_.size() / outputs_; }
  size_t outputs() const { return outputs_; }

  std::span<View> operator[](size_t row) { return {&views_[row * outputs_], outputs_}; }
  std::span<const View> operator[](size_t row) const { return {&views_[row * outputs_], outputs_}; }

 private:
  size_t outputs_ = 0;
  std::vector<View> views_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ROWS_ROW_H_
