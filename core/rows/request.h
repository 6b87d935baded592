// From what one caller sent to rows, and from those rows' outputs to the caller's reply.
#ifndef LENGTHWISE_CORE_ROWS_REQUEST_H_
#define LENGTHWISE_CORE_ROWS_REQUEST_H_

#include <cstdint>
#include <forward_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "core/annotation/signature.h"
#include "core/rows/row.h"
#include "core/rows/sent.h"

namespace lengthwise {

// A tokenizer may pad past `max`, to a round number. The reply repeats that padding, so it is
// bounded, by this factor.
inline constexpr int64_t kMostPaddedOverMax = 2;

// Borrows the signature and the tensors' bytes, which must outlive it.
//
// A request has items, one for each index of its batch axis. An item loses the padding that its
// mask marks, is cut to `max` if need be, and becomes one row, or several if it makes windows.
class Request {
 public:
  // Validates everything that could make a row fail or harm its batch. InvalidArgument names the
  // tensor, what is allowed and what came.
  static absl::StatusOr<std::unique_ptr<Request>> Create(const Signature& signature,
                                                         std::span<const SentTensor> tensors,
                                                         int64_t max_items);

  // The same for exactly one item, whose tensors have no batch axis.
  static absl::StatusOr<std::unique_ptr<Request>> CreateItem(const Signature& signature,
                                                             std::span<const SentTensor> tensors);

  std::span<const Row> rows() const { return rows_; }
  bool truncated() const { return truncated_; }

  // One output in the caller's layout, given the outputs of rows(): windows are joined, items are
  // stacked and padded with zeros, and the padding that a mask marked is back in its place.
  absl::StatusOr<HostTensor> Reply(size_t output, const RowOutputs& outputs) const;

 private:
  class Assembly;

  struct Item {
    absl::InlinedVector<Interval, 2> real;  // Its cells along each input length, in what was sent.
    size_t first_row = 0;
    std::vector<Interval> windows;  // Within `real`. Empty unless the signature has windows.
  };

  static absl::StatusOr<std::unique_ptr<Request>> FromSent(const Signature& signature, Sent sent);
  Request(const Signature& signature, Sent sent);

  absl::Status AddItem(int64_t index);
  absl::Status ApplyMasks(int64_t index, Item& item);
  absl::Status CheckLength(int label, int64_t size) const;
  void Truncate(int label, Row& row);
  void NarrowRow(int label, Interval interval, Row& row) const;
  absl::Status CheckFormulas(const Row& row) const;
  void MakeKey();

  const Signature& signature_;
  Sent sent_;
  absl::InlinedVector<Item, 1> items_;
  absl::InlinedVector<Row, 1> rows_;
  std::string key_;
  std::forward_list<HostTensor> spliced_;  // Rows that `keep_ends` made from two pieces.
  bool masked_ = false;
  bool truncated_ = false;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ROWS_REQUEST_H_
