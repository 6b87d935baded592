// From what callers send to rows, and from those rows' outputs to each item's.
#ifndef LENGTHWISE_CORE_ROWS_ITEMS_H_
#define LENGTHWISE_CORE_ROWS_ITEMS_H_

#include <cstdint>
#include <forward_list>
#include <optional>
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

// Where an item's cells lay along each input length, in what was sent.
using RealCells = absl::InlinedVector<Interval, 2>;

// A list of items, each at its own length. An item loses the padding that its mask marks, is cut to
// `max` if need be, and becomes one row, or several if it makes windows.
//
// It borrows the signature and the tensors' bytes, which must outlive it.
class Items {
 public:
  // If it is a slice of a longer list, errors count its items from `first`.
  explicit Items(const Signature& signature, std::optional<int64_t> first = std::nullopt)
      : signature_(&signature), first_(first) {}

  Items(Items&&) noexcept = default;
  Items& operator=(Items&&) noexcept = default;

  // Adds one item, whose tensors have no batch axis. It validates everything that could make a row
  // fail or harm its batch: InvalidArgument names the tensor, what is allowed and what came. After
  // an error the list is of no further use.
  absl::Status Add(std::span<const SentTensor> tensors);

  // The same for each item of `sent`.
  absl::StatusOr<absl::InlinedVector<RealCells, 1>> Add(const Sent& sent);

  // For tensors that were made for these items. The result lasts as long as the list.
  const HostTensor& Keep(HostTensor tensor);
  int64_t kept_bytes() const { return kept_bytes_; }

  // For an item that was cut before it came here.
  void NoteTruncation() { truncated_ = true; }

  const Signature& signature() const { return *signature_; }
  size_t size() const { return items_.size(); }
  int64_t first() const { return first_.value_or(0); }
  bool truncated() const { return truncated_; }

  // Item by item. Valid until the list grows or moves.
  std::span<const Row> rows() const { return rows_; }
  std::span<const Row> RowsOf(size_t item) const;

  // One output of an item, with its windows joined. Its rows' outputs begin at `outputs[first]`.
  absl::StatusOr<HostTensor> Output(size_t item, size_t output, const RowOutputs& outputs,
                                    size_t first) const;

 private:
  class Maker;

  struct Item {
    size_t first_row = 0;
    std::vector<Interval> windows;  // Empty unless the signature has windows.
  };

  const Signature* signature_;
  std::optional<int64_t> first_;
  absl::InlinedVector<Item, 1> items_;
  absl::InlinedVector<Row, 1> rows_;
  std::forward_list<std::string> keys_;
  std::forward_list<HostTensor> kept_;
  int64_t kept_bytes_ = 0;
  bool truncated_ = false;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ROWS_ITEMS_H_
