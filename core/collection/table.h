// How a DataCollection keeps its tensors: leaf by leaf.
#ifndef LENGTHWISE_CORE_COLLECTION_TABLE_H_
#define LENGTHWISE_CORE_COLLECTION_TABLE_H_

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/annotation/signature.h"
#include "core/padding/collation.h"
#include "lengthwise/collection.h"

namespace lengthwise {

struct Column {
  Shape shape;
  std::vector<at::Tensor> tensors;       // One for each item or, if grouped, for each batch.
  std::shared_ptr<const Padder> padder;  // Null pads with zeros.
};

using Columns = std::map<std::string, Column>;

struct DataCollection::Table {
  // Checks every tensor against its shape, and reads the lengths from the items.
  static absl::StatusOr<Table> OfItems(Columns columns);

  // The same for batches, whose items' lengths are given. An unset `partition` numbers the items
  // batch by batch. `lengths` may have other labels, in any order; along one that it lacks, items
  // fill their batch.
  static absl::StatusOr<Table> OfBatches(Columns columns, std::optional<Partition> partition,
                                         const LengthTable& lengths);

  // Other columns for the same items, grouped alike.
  absl::StatusOr<Table> With(Columns others, const LengthTable& their_lengths) const;

  // Rows that have only their lengths, one for each item of a batch.
  std::vector<Row> EmptyRows(size_t batch) const;

  // The real cells of each of a batch's items, in `tensor`, which is laid out as `leaf`'s batch.
  std::vector<View> Unbatch(const Leaf& leaf, size_t batch, const at::Tensor& tensor) const;

  Columns columns;
  Signature signature;  // Its inputs are the columns, in order.
  LengthTable lengths;  // With the signature's labels.
  std::optional<Partition> partition;
};

using Table = DataCollection::Table;

std::vector<const Row*> Pointers(std::span<const Row> rows);

// One input of a batch, in a new CPU tensor.
absl::StatusOr<at::Tensor> CollateTensor(const Signature& signature, const Collation& collation,
                                         size_t input, const GapFiller& filler);

// grouping.cc. The first requires an ungrouped table, and the others a grouped one.
absl::StatusOr<Table> GroupTable(const Table& table, const Grouper& grouper,
                                 const GroupOptions& options);
absl::StatusOr<Table> UngroupTable(const Table& table);
absl::StatusOr<Table> MaskEachLeaf(const Table& table);
absl::StatusOr<Table> MaskOver(const Table& table, const std::vector<std::string>& labels);

// apply.cc. Requires a grouped table whose keys are the module's.
absl::StatusOr<Table> ApplyModule(const Table& table, const AnnotatedModule::State& module);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_COLLECTION_TABLE_H_
