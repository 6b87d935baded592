#include "core/collection/table.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/base/status.h"
#include "core/padding/tensors.h"

namespace lengthwise {
namespace {

std::string Subject(const std::string& name) { return "leaf " + Quote(name); }

absl::StatusOr<Signature> SignatureOf(const Columns& columns) {
  AnnotationSpec spec;
  std::set<std::string> labels;
  for (const auto& [name, column] : columns) {
    TensorSpec& leaf =
        spec.inputs.emplace_back(TensorSpec{.name = name, .shape = FormatShape(column.shape)});
    if (!column.tensors.empty()) {
      const absl::StatusOr<View> first = ViewOf(column.tensors.front());
      if (!first.ok()) return About(Subject(name), first.status());
      leaf.dtype = first->dtype;
    }
    for (const Axis& axis : column.shape) {
      if (axis.kind == Axis::Kind::kAny) {
        return Invalid("%s: data must name every axis; only a module's shape can have %s",
                       Subject(name), axis.label);
      }
      if (axis.kind == Axis::Kind::kLength && labels.insert(axis.label).second) {
        spec.lengths.push_back({.name = axis.label, .min = 0});
      }
    }
  }
  ABSL_ASSIGN_OR_RETURN(Signature signature, Signature::Create(std::move(spec)));
  for (Leaf& leaf : signature.inputs) leaf.entry.subject = Subject(leaf.spec.name);
  return signature;
}

// The sizes of one item or one batch.
struct Measured {
  Lengths lengths;
  int64_t rows = Bindings::kUnbound;
};

absl::StatusOr<Measured> Measure(const Table& table, size_t index, bool is_batch) {
  Bindings bindings(table.signature);
  Measured measured;
  for (const Leaf& leaf : table.signature.inputs) {
    const absl::StatusOr<View> view = ViewOf(table.columns.at(leaf.spec.name).tensors[index]);
    if (!view.ok()) return About(leaf.entry.subject, view.status());
    if (view->dtype != leaf.spec.dtype) {
      return Invalid("%s: must be %s as the first is, got %s", leaf.entry.subject,
                     DTypeName(leaf.spec.dtype), DTypeName(view->dtype));
    }
    ABSL_ASSIGN_OR_RETURN(const Form form,
                          bindings.Match(leaf, is_batch ? leaf.axes : leaf.item_axes, view->dims));
    ABSL_RETURN_IF_ERROR(bindings.BindLengths(leaf, form));
    for (const auto& [axis, size] : form) {
      if (axis->kind != Axis::Kind::kBatch) continue;
      if (measured.rows != Bindings::kUnbound && measured.rows != size) {
        return Invalid("%s: has %d rows, but other leaves have %d", leaf.entry.subject, size,
                       measured.rows);
      }
      measured.rows = size;
    }
  }
  if (measured.rows == 0) return Invalid("has no rows");
  measured.lengths.assign(bindings.sizes().begin(),
                          bindings.sizes().begin() + table.signature.input_length_count);
  return measured;
}

absl::StatusOr<std::pair<Table, std::vector<Measured>>> MeasureAll(Columns columns, bool batches) {
  ABSL_ASSIGN_OR_RETURN(Signature signature, SignatureOf(columns));
  LengthTable lengths(
      {signature.input_length_names().begin(), signature.input_length_names().end()});
  Table table{.columns = std::move(columns),
              .signature = std::move(signature),
              .lengths = std::move(lengths)};
  std::vector<Measured> all;
  for (size_t index = 0; index < table.columns.begin()->second.tensors.size(); ++index) {
    absl::StatusOr<Measured> measured = Measure(table, index, batches);
    if (!measured.ok())
      return About(absl::StrCat(batches ? "batch " : "item ", index), measured.status());
    all.push_back(*std::move(measured));
  }
  return std::pair(std::move(table), std::move(all));
}

Partition InOrder(const std::vector<Measured>& batches) {
  Partition partition;
  int64_t items = 0;
  for (const Measured& batch : batches) {
    std::vector<int64_t>& group = partition.emplace_back(batch.rows);
    std::iota(group.begin(), group.end(), std::exchange(items, items + batch.rows));
  }
  return partition;
}

}  // namespace

absl::StatusOr<Table> Table::OfItems(Columns columns) {
  ABSL_ASSIGN_OR_RETURN((auto [table, items]), MeasureAll(std::move(columns), /*batches=*/false));
  for (const Measured& item : items) table.lengths.Add(item.lengths);
  return std::move(table);
}

absl::StatusOr<Table> Table::OfBatches(Columns columns, std::optional<Partition> partition,
                                       const LengthTable& lengths) {
  ABSL_ASSIGN_OR_RETURN((auto [table, batches]), MeasureAll(std::move(columns), /*batches=*/true));
  table.partition = partition ? *std::move(partition) : InOrder(batches);
  size_t count = 0;
  for (const std::vector<int64_t>& group : *table.partition) count += group.size();
  std::vector<Lengths> items(count);
  for (size_t batch = 0; batch < batches.size(); ++batch) {
    for (const int64_t item : (*table.partition)[batch]) items[item] = batches[batch].lengths;
  }
  for (size_t label = 0; label < table.lengths.labels().size(); ++label) {
    const std::string& name = table.lengths.labels()[label];
    const absl::StatusOr<std::vector<int64_t>> given = lengths.Column(name);
    if (!given.ok()) continue;
    if (given->size() != count)
      return Invalid("there are %d items, but %d lengths", count, given->size());
    for (size_t item = 0; item < count; ++item) {
      const int64_t width = std::exchange(items[item][label], (*given)[item]);
      if (items[item][label] >= 0 && items[item][label] <= width) continue;
      return Invalid("item %d: %s must be from 0 to its batch's %d, got %d", item, name, width,
                     (*given)[item]);
    }
  }
  for (const Lengths& item : items) table.lengths.Add(item);
  return std::move(table);
}

absl::StatusOr<Table> Table::With(Columns others, const LengthTable& their_lengths) const {
  return partition ? OfBatches(std::move(others), partition, their_lengths)
                   : OfItems(std::move(others));
}

std::vector<Row> Table::EmptyRows(size_t batch) const {
  std::vector<Row> rows;
  for (const int64_t item : (*partition)[batch]) {
    rows.push_back({.lengths = Lengths(lengths[item].begin(), lengths[item].end())});
  }
  return rows;
}

std::vector<View> Table::Unbatch(const Leaf& leaf, size_t batch, const at::Tensor& tensor) const {
  const std::vector<Row> rows = EmptyRows(batch);
  const Frame frame = Frame::Plan(signature, ShapeGrid::Exact(signature), Pointers(rows));
  const View whole = *ViewOf(tensor);
  const Slots<const std::byte> slots(frame, *Bindings(signature).Match(leaf, leaf.axes, whole.dims),
                                     whole);
  std::vector<View> items;
  items.reserve(rows.size());
  for (int64_t slot = 0; slot < slots.size(); ++slot) items.push_back(slots.Real(slot));
  return items;
}

std::vector<const Row*> Pointers(std::span<const Row> rows) {
  std::vector<const Row*> pointers;
  pointers.reserve(rows.size());
  for (const Row& row : rows) pointers.push_back(&row);
  return pointers;
}

absl::StatusOr<at::Tensor> CollateTensor(const Signature& signature, const Collation& collation,
                                         size_t input, const GapFiller& filler) {
  const Dims dims = DimsOf(collation.InputForm(input));
  at::Tensor batch =
      at::empty({dims.data(), dims.size()}, ToScalarType(signature.inputs[input].spec.dtype));
  ABSL_RETURN_IF_ERROR(collation.Collate(input, MutableViewOf(batch), filler));
  return batch;
}

}  // namespace lengthwise
