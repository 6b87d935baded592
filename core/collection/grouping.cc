// Between a table of items and a table of batches.
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/annotation/signature.h"
#include "core/base/status.h"
#include "core/collection/table.h"
#include "core/grouping/partition.h"
#include "core/padding/padders.h"
#include "core/padding/tensors.h"

namespace lengthwise {
namespace {

Columns WithoutTensors(const Columns& columns) {
  Columns empty;
  for (const auto& [name, column] : columns)
    empty[name] = {.shape = column.shape, .padder = column.padder};
  return empty;
}

// Padding cannot reconcile model sizes, or a leaf that has no batch axis.
absl::Status CheckCompatible(const Leaf& leaf, const View& first, const View& other,
                             Bindings& bindings) {
  ABSL_RETURN_IF_ERROR(bindings.Match(leaf, leaf.item_axes, other.dims).status());
  if (leaf.batched() || ToHostTensor(first).bytes == ToHostTensor(other).bytes)
    return absl::OkStatus();
  return Invalid("%s: has no batch axis, so its values must be equal", leaf.entry.subject);
}

absl::Status AddBatch(const Table& table, const std::vector<int64_t>& group,
                      const std::vector<GapFiller>& fillers, Columns& batches) {
  const Signature& signature = table.signature;
  std::vector<at::Tensor> on_host;
  std::vector<Row> rows;
  rows.reserve(group.size());
  Bindings bindings(signature);
  for (const int64_t item : group) {
    Row& row = rows.emplace_back(
        Row{.lengths = Lengths(table.lengths[item].begin(), table.lengths[item].end())});
    for (const auto& [name, column] : table.columns) {
      const size_t input = row.inputs.size();
      row.inputs.push_back(*ViewOf(on_host.emplace_back(column.tensors[item].cpu())));
      const absl::Status compatible = CheckCompatible(
          signature.inputs[input], rows[0].inputs[input], row.inputs[input], bindings);
      if (compatible.ok()) continue;
      return About(absl::StrCat("item ", item, " cannot share a batch with item ", group[0]),
                   compatible);
    }
  }
  const std::vector<const Row*> pointers = Pointers(rows);
  const Collation collation(signature, ShapeGrid::Exact(signature), pointers);
  for (size_t input = 0; input < signature.inputs.size(); ++input) {
    const std::string& name = signature.inputs[input].spec.name;
    ABSL_ASSIGN_OR_RETURN(const at::Tensor batch,
                          CollateTensor(signature, collation, input, fillers[input]));
    batches[name].tensors.push_back(batch.to(table.columns.at(name).tensors[group[0]].device()));
  }
  return absl::OkStatus();
}

// `masks` holds CPU tensors of zeros, shaped like `table`'s batches.
absl::StatusOr<Table> MarkRealCells(const Table& table, Columns masks) {
  ABSL_ASSIGN_OR_RETURN(Table marked, table.With(std::move(masks), table.lengths));
  for (const Leaf& leaf : marked.signature.inputs) {
    std::vector<at::Tensor>& tensors = marked.columns.at(leaf.spec.name).tensors;
    for (size_t batch = 0; batch < tensors.size(); ++batch) {
      for (const View& real : marked.Unbatch(leaf, batch, tensors[batch]))
        PartOf(tensors[batch], real).fill_(true);
      tensors[batch] = tensors[batch].to(table.columns.begin()->second.tensors[batch].device());
    }
  }
  return marked;
}

// The padded size of `label` in one batch.
int64_t Width(const Table& table, const std::string& label, size_t batch) {
  for (const auto& [name, column] : table.columns) {
    const auto axis = std::ranges::find(column.shape, label, &Axis::label);
    if (axis != column.shape.end()) return column.tensors[batch].size(axis - column.shape.begin());
  }
  return 0;
}

}  // namespace

absl::StatusOr<Table> GroupTable(const Table& table, const Grouper& grouper,
                                 const GroupOptions& options) {
  ABSL_ASSIGN_OR_RETURN(Partition partition, grouper.Group(table.lengths));
  ABSL_RETURN_IF_ERROR(CheckPartition(partition, table.lengths.size()));
  Padders padders = options.padders;
  for (const auto& [name, column] : table.columns) {
    if (column.padder) padders.try_emplace(name, column.padder);
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<GapFiller> fillers,
                        MakeFillers(table.signature, padders));
  Columns batches = WithoutTensors(table.columns);
  for (const auto& [name, padder] : padders) batches[name].padder = padder;
  for (const std::vector<int64_t>& group : partition)
    ABSL_RETURN_IF_ERROR(AddBatch(table, group, fillers, batches));
  if (options.keep_order)
    return Table::OfBatches(std::move(batches), std::move(partition), table.lengths);

  LengthTable renumbered(table.lengths.labels());
  for (const std::vector<int64_t>& group : partition) {
    for (const int64_t item : group) renumbered.Add(table.lengths[item]);
  }
  return Table::OfBatches(std::move(batches), std::nullopt, renumbered);
}

absl::StatusOr<Table> UngroupTable(const Table& table) {
  Columns items = WithoutTensors(table.columns);
  for (const Leaf& leaf : table.signature.inputs) {
    std::vector<at::Tensor>& tensors = items[leaf.spec.name].tensors;
    tensors.resize(table.lengths.size());
    for (size_t batch = 0; batch < table.partition->size(); ++batch) {
      const at::Tensor& padded = table.columns.at(leaf.spec.name).tensors[batch];
      const std::vector<View> real = table.Unbatch(leaf, batch, padded);
      for (size_t row = 0; row < real.size(); ++row) {
        // A copy, so that one item does not keep its whole batch alive.
        tensors[(*table.partition)[batch][row]] =
            PartOf(padded, real[row]).clone(c10::MemoryFormat::Contiguous);
      }
    }
  }
  return Table::OfItems(std::move(items));
}

absl::StatusOr<Table> MaskEachLeaf(const Table& table) {
  Columns masks;
  for (const auto& [name, column] : table.columns) {
    masks[name].shape = column.shape;
    for (const at::Tensor& batch : column.tensors)
      masks[name].tensors.push_back(at::zeros(batch.sizes(), c10::kBool));
  }
  return MarkRealCells(table, std::move(masks));
}

absl::StatusOr<Table> MaskOver(const Table& table, const std::vector<std::string>& labels) {
  Column mask{.shape = *ParseShape("b")};
  for (const std::string& label : labels) {
    ABSL_RETURN_IF_ERROR(table.lengths.Column(label).status());
    mask.shape.push_back({.kind = Axis::Kind::kLength, .label = CanonicalLabel(label)});
  }
  for (size_t batch = 0; batch < table.partition->size(); ++batch) {
    std::vector<int64_t> dims = {std::ssize((*table.partition)[batch])};
    for (const std::string& label : labels)
      dims.push_back(Width(table, CanonicalLabel(label), batch));
    mask.tensors.push_back(at::zeros(dims, c10::kBool));
  }
  return MarkRealCells(table, {{"", std::move(mask)}});
}

}  // namespace lengthwise
