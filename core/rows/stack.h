// Items that a caller has stacked along a batch axis and padded, as tensor protocols make them.
#ifndef LENGTHWISE_CORE_ROWS_STACK_H_
#define LENGTHWISE_CORE_ROWS_STACK_H_

#include <cstdint>
#include <span>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "core/rows/items.h"

namespace lengthwise {

inline constexpr double kGuessedSize = 1024;

// About what a model gives for one row, if each of its lengths is `length`.
double OutputBytes(const Signature& signature, double length);

// Remembers the caller's layout, so that the reply can have it too. Borrows the signature.
//   x [[1, 2, 3], [0, 4, 5]], mask [[1, 1, 1], [0, 1, 1]]  ->  the items [1, 2, 3] and [4, 5]
//   their running sums [1, 3, 6] and [4, 9]                ->  [[1, 3, 6], [0, 4, 9]]
class Stack {
 public:
  // Adds one item or more to `items`, with the errors of Items::Add. Tensors with no batch axis are
  // one item.
  static absl::StatusOr<Stack> Unstack(std::span<const SentTensor> tensors, Items& items);

  // The same for tensors that are known to have no batch axis.
  static absl::StatusOr<Stack> OfOne(std::span<const SentTensor> tensors, Items& items);

  // For items that came as a list, with no padding. Only one may go without a batch axis.
  static Stack OfList(const Items& items, bool has_batch_axis);

  // Takes in the next slice of the same request.
  void Append(const Stack& next);

  bool has_batch_axis() const { return has_batch_axis_; }

  // From now on Restack puts each item at the start of its axes, whatever a mask marked.
  void ForgetPadding() { mirrors_ = false; }

  // Takes one output of each item. Shorter ones are padded with zeros, and the padding that a mask
  // marked is back in its place.
  absl::StatusOr<HostTensor> Restack(size_t output, std::span<HostTensor> items) const;

  // The size of what Restack will give, with `guess` for each size that only the model knows.
  double ExpectedBytes(size_t output, double guess = kGuessedSize) const;

 private:
  Stack() = default;

  static absl::StatusOr<Stack> Create(const Sent& sent, Items& items);

  bool HasWindowAxis(const Leaf& output) const;
  Interval Mirror(const RealCells& item, const Leaf& output, int label, int64_t size) const;
  bool PaddedBefore(const RealCells& item, int label) const;

  const Signature* signature_ = nullptr;
  absl::InlinedVector<RealCells, 1> real_;  // By item.
  Dims sent_sizes_;                         // By label.
  Lengths longest_row_;
  int64_t most_windows_ = 1;
  bool has_batch_axis_ = false;
  bool mirrors_ = false;  // Whether there is padding to put back.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ROWS_STACK_H_
