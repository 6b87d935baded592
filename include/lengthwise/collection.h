// A data set in memory that can be grouped into padded batches, run through modules and ungrouped.
#ifndef LENGTHWISE_COLLECTION_H_
#define LENGTHWISE_COLLECTION_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "lengthwise/grouper.h"
#include "lengthwise/module.h"
#include "lengthwise/padder.h"

namespace lengthwise {

// The shape of each leaf of a TensorTree: {{"protein.rotation", "(B, L_res, 3, 3)"}}. `B` marks
// where the batch axis goes; items do not have it. A leaf with no `B` must be equal across a batch.
using ShapeTree = std::map<std::string, std::string>;

struct GroupOptions {
  // By leaf. A leaf with no entry keeps the padder that it last had, at first a ZeroPadder.
  Padders padders;

  // If false, items are renumbered batch by batch, and Ungroup gives them in that order.
  bool keep_order = true;
};

// A list of items, either ungrouped or grouped into padded batches. Immutable and cheap to copy:
// each operation gives a new collection, which shares what tensors it can. No gradients flow
// through it.
//
// Whatever disagrees with a shape is InvalidArgument, naming the item, the leaf and the axis. An
// operation on a collection that is grouped when it should not be, or the reverse, is
// FailedPrecondition.
class DataCollection {
 public:
  // Ungrouped.
  static absl::StatusOr<DataCollection> FromItems(const ShapeTree& shapes,
                                                  const std::vector<TensorTree>& items);

  // Grouped, from batches that are padded at the end. `lengths` has a row for each item, batch by
  // batch. Along a label that it lacks, items fill their batch.
  static absl::StatusOr<DataCollection> FromBatches(const ShapeTree& shapes,
                                                    const std::vector<TensorTree>& batches,
                                                    const LengthTable& lengths = LengthTable());

  // Each part under its key; the empty key adds a part's leaves as they are. The parts must have
  // the same items, grouped alike, with the same lengths along the labels that they share.
  static absl::StatusOr<DataCollection> Join(const std::map<std::string, DataCollection>& parts);

  int64_t size() const;  // The number of items.
  ShapeTree shapes() const;
  const LengthTable& lengths() const;
  const std::optional<Partition>& partition() const;  // Unset unless it is grouped.
  bool grouped() const { return partition().has_value(); }

  // Its items or, if it is grouped, its batches.
  std::vector<TensorTree> contents() const;

  absl::StatusOr<DataCollection> Group(const Grouper& grouper,
                                       const GroupOptions& options = {}) const;

  // The items in their original order, each cut back to its own lengths.
  absl::StatusOr<DataCollection> Ungroup() const;

  absl::StatusOr<DataCollection> Regroup(const Grouper& grouper,
                                         const GroupOptions& options = {}) const;

  // Runs `module` on each batch. The result has the module's outputs as its leaves, in this
  // collection's labels, grouped alike and padded with zeros.
  //
  // Inputs are the leaves of the same name. `renamed` maps other keys of this collection, leaves or
  // whole dicts, to the module's: {{"protein", "x"}} makes protein.p the input x.p. A batch is
  // passed as it is, unless the module's annotation asks for other padding or another layout.
  absl::StatusOr<DataCollection> Apply(
      const AnnotatedModule& module, const std::map<std::string, std::string>& renamed = {}) const;

  // The leaf or dict at `key`, with that prefix removed.
  absl::StatusOr<DataCollection> Select(std::string_view key) const;

  // With `part` at `key`, in place of anything that was there. As for Join.
  absl::StatusOr<DataCollection> Assign(std::string_view key, const DataCollection& part) const;

  absl::StatusOr<DataCollection> To(c10::Device device) const;

  // For each leaf, a bool tensor of its full shape that is true on real cells. Grouped alike.
  absl::StatusOr<DataCollection> Masks() const;

  // One bare mask of shape (B, labels...), true where every one of these lengths is in range.
  absl::StatusOr<DataCollection> Mask(const std::vector<std::string>& labels) const;

  // An ungrouped collection whose items are this one's batches. Their batch axis becomes the length
  // L_rows, under a new leading B. For the masks as items, call it on Masks() or Mask().
  absl::StatusOr<DataCollection> BatchesAsItems() const;

  // For Lengthwise's own use: its header is not installed.
  struct Table;

 private:
  static absl::StatusOr<DataCollection> Wrap(absl::StatusOr<Table> table);
  explicit DataCollection(std::shared_ptr<const Table> table) : table_(std::move(table)) {}

  std::shared_ptr<const Table> table_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_COLLECTION_H_
