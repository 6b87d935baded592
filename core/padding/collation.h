// The one way to batch: rows into the module's inputs, and its outputs back into rows.
#ifndef LENGTHWISE_CORE_PADDING_COLLATION_H_
#define LENGTHWISE_CORE_PADDING_COLLATION_H_

#include <forward_list>
#include <functional>
#include <span>

#include "absl/status/statusor.h"

#include "core/annotation/bindings.h"
#include "core/padding/frame.h"

namespace lengthwise {

// Writes every cell of a tensor that no row covers.
using GapFiller = std::function<absl::Status(const MutableSlots&)>;

// The filler that `pad:` describes. Requires that CheckPadValue passes.
void FillGaps(const MutableSlots& slots, const PadValue& value);

// One batch. It borrows the signature and the rows, which must have equal keys.
//   (b, l_x, 8):  rows [2, 8] and [5, 8]  -> Collate ->  [2, 5, 8]  -> Split ->  [2, 8] and [5, 8]
class Collation {
 public:
  // Requires at least one row.
  Collation(const Signature& signature, const ShapeGrid& grid, std::span<const Row* const> rows);

  const Frame& frame() const { return frame_; }

  // An input as the module takes it.
  Form InputForm(size_t input) const;

  // Writes every cell of `batch`, which has the dims of InputForm, so nothing of an earlier batch
  // survives in a reused buffer. `filler`, if set, stands in for the input's `pad`.
  absl::Status Collate(size_t input, const MutableView& batch, const GapFiller& filler = {}) const;

  // Cuts each output to each row's own lengths. The result points into `outputs` or into this.
  // Internal, naming the output and the axis, if an output disagrees with its annotation.
  absl::StatusOr<RowOutputs> Split(std::span<const View> outputs);

 private:
  // collate.cc
  void Place(const Form& form, const MutableView& batch,
             absl::FunctionRef<const View&(int64_t slot)> cells_of) const;
  void PlaceDerived(const Leaf& leaf, const Form& form, const MutableView& batch) const;
  absl::Status WriteCounts(const Leaf& leaf, const MutableView& batch) const;

  // split.cc
  absl::StatusOr<RowOutputs> SplitChecked(std::span<const View> outputs);
  absl::StatusOr<Form> MatchOutput(const Leaf& leaf, const View& output);
  absl::Status AddNewLengths(std::span<const View> outputs);
  absl::Status CheckWidth(const Leaf& leaf, size_t axis, const Extent& extent) const;
  View StepsToRows(const View& output);

  const Signature& signature_;
  std::span<const Row* const> rows_;
  Frame frame_;
  Bindings bindings_;
  std::forward_list<HostTensor> reordered_;  // Outputs that were not laid out row by row.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_PADDING_COLLATION_H_
