// DataCollection's preconditions, and its operations on keys.
#include "lengthwise/collection.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/annotation/matching.h"
#include "core/base/catching.h"
#include "core/base/status.h"
#include "core/collection/table.h"

namespace lengthwise {
namespace {

// What is left of `path` below `key`; nothing if it is neither `key` nor inside it.
std::optional<std::string_view> Below(std::string_view path, std::string_view key) {
  if (key.empty()) return path;
  if (path == key) return "";
  if (!path.starts_with(key) || path[key.size()] != '.') return std::nullopt;
  return path.substr(key.size() + 1);
}

std::string Under(std::string_view key, std::string_view path) {
  return absl::StrCat(key, key.empty() || path.empty() ? "" : ".", path);
}

absl::Status NoSuchKey(const Columns& columns, std::string_view key) {
  std::vector<std::string_view> names;
  for (const auto& [name, column] : columns) names.push_back(name);
  return Invalid("the collection has no key %s; %s", Quote(key), Suggest(key, names));
}

absl::Status Add(Columns& columns, const std::string& name, const Column& column) {
  if (columns.emplace(name, column).second) return absl::OkStatus();
  return Invalid("two leaves would be named %s", Quote(name));
}

absl::StatusOr<Columns> ToColumns(const ShapeTree& shapes, const std::vector<TensorTree>& trees,
                                  std::string_view noun) {
  Columns columns;
  for (const auto& [name, text] : shapes) {
    const absl::StatusOr<Shape> shape = ParseShape(text);
    if (!shape.ok()) return About("leaf " + Quote(name), shape.status());
    columns[name].shape = *shape;
  }
  for (size_t index = 0; index < trees.size(); ++index) {
    for (const auto& [name, tensor] : trees[index]) {
      if (!columns.contains(name))
        return Invalid("%s %d: leaf %s has no shape", noun, index, Quote(name));
      columns[name].tensors.push_back(tensor.defined() ? tensor.detach() : tensor);
    }
    for (const auto& [name, column] : columns) {
      if (column.tensors.size() == index)
        return Invalid("%s %d: leaf %s is missing", noun, index, Quote(name));
    }
  }
  return columns;
}

using Part = std::pair<std::string_view, const Table*>;

// Every label of the parts, which must agree on the ones that they share.
absl::StatusOr<LengthTable> MergeLengths(const std::vector<Part>& parts) {
  std::map<std::string, std::vector<int64_t>> by_label;
  for (const auto& [key, table] : parts) {
    for (const std::string& label : table->lengths.labels()) {
      const std::vector<int64_t> own = *table->lengths.Column(label);
      const auto [known, here] =
          std::ranges::mismatch(by_label.try_emplace(label, own).first->second, own);
      if (here == own.end()) continue;
      return Invalid("item %d has %s = %d in the part %s, but %d in another", here - own.begin(),
                     label, *here, Quote(key), *known);
    }
  }
  std::vector<std::string> labels;
  labels.reserve(by_label.size());
  for (const auto& [label, column] : by_label) labels.push_back(label);
  LengthTable merged(std::move(labels));
  for (int64_t item = 0; item < parts.front().second->lengths.size(); ++item) {
    Lengths lengths;
    for (const auto& [label, column] : by_label) lengths.push_back(column[item]);
    merged.Add(lengths);
  }
  return merged;
}

absl::StatusOr<Table> JoinTables(const std::vector<Part>& parts) {
  if (parts.empty()) return Invalid("there are no collections to join");
  const Table& first = *parts.front().second;
  Columns columns;
  for (const auto& [key, table] : parts) {
    if (table->lengths.size() != first.lengths.size()) {
      return Invalid("the part %s has %d items, but another has %d", Quote(key),
                     table->lengths.size(), first.lengths.size());
    }
    if (table->partition != first.partition) {
      return Invalid(
          "the part %s is not grouped as the others are; ungroup them, or use a FixedGrouper",
          Quote(key));
    }
    for (const auto& [name, column] : table->columns)
      ABSL_RETURN_IF_ERROR(Add(columns, Under(key, name), column));
  }
  ABSL_ASSIGN_OR_RETURN(const LengthTable lengths, MergeLengths(parts));
  return first.With(std::move(columns), lengths);
}

absl::StatusOr<Table> Rename(const Table& table,
                             const std::map<std::string, std::string>& renamed) {
  for (const auto& [key, target] : renamed) {
    const auto inside = [&](const auto& column) { return Below(column.first, key).has_value(); };
    if (std::ranges::none_of(table.columns, inside)) return NoSuchKey(table.columns, key);
  }
  Columns moved;
  Columns unmoved;
  for (const auto& [name, column] : table.columns) {
    // Keys are sorted, so the last that fits is the longest.
    const auto rule = std::find_if(renamed.rbegin(), renamed.rend(), [&](const auto& entry) {
      return Below(name, entry.first).has_value();
    });
    ABSL_RETURN_IF_ERROR(rule == renamed.rend()
                             ? Add(unmoved, name, column)
                             : Add(moved, Under(rule->second, *Below(name, rule->first)), column));
  }
  // A leaf that another has been renamed over, or that a bare tensor leaves no place for, drops
  // out.
  std::erase_if(unmoved, [&](const auto& column) {
    return std::ranges::any_of(
        renamed, [&](const auto& rule) { return Below(column.first, rule.second).has_value(); });
  });
  moved.merge(unmoved);
  return table.With(std::move(moved), table.lengths);
}

absl::Status Expect(bool grouped, const DataCollection& collection, std::string_view operation) {
  if (collection.grouped() == grouped) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(operation, grouped ? " needs a grouped collection; call Group first"
                                      : " needs an ungrouped collection; call Regroup instead"));
}

}  // namespace

absl::StatusOr<DataCollection> DataCollection::Wrap(absl::StatusOr<Table> table) {
  if (!table.ok()) return table.status();
  return DataCollection(std::make_shared<const Table>(*std::move(table)));
}

absl::StatusOr<DataCollection> DataCollection::FromItems(const ShapeTree& shapes,
                                                         const std::vector<TensorTree>& items) {
  ABSL_ASSIGN_OR_RETURN(Columns columns, ToColumns(shapes, items, "item"));
  return Wrap(Table::OfItems(std::move(columns)));
}

absl::StatusOr<DataCollection> DataCollection::FromBatches(const ShapeTree& shapes,
                                                           const std::vector<TensorTree>& batches,
                                                           const LengthTable& lengths) {
  ABSL_ASSIGN_OR_RETURN(Columns columns, ToColumns(shapes, batches, "batch"));
  ABSL_ASSIGN_OR_RETURN(Table table, Table::OfBatches(std::move(columns), std::nullopt, lengths));
  for (const std::string& label : lengths.labels())
    ABSL_RETURN_IF_ERROR(table.lengths.Column(label).status());
  return Wrap(std::move(table));
}

absl::StatusOr<DataCollection> DataCollection::Join(
    const std::map<std::string, DataCollection>& parts) {
  std::vector<Part> tables;
  tables.reserve(parts.size());
  for (const auto& [key, part] : parts) tables.emplace_back(key, part.table_.get());
  return Wrap(JoinTables(tables));
}

int64_t DataCollection::size() const { return table_->lengths.size(); }

const LengthTable& DataCollection::lengths() const { return table_->lengths; }

const std::optional<Partition>& DataCollection::partition() const { return table_->partition; }

ShapeTree DataCollection::shapes() const {
  ShapeTree shapes;
  for (const auto& [name, column] : table_->columns) shapes[name] = FormatShape(column.shape);
  return shapes;
}

std::vector<TensorTree> DataCollection::contents() const {
  std::vector<TensorTree> trees(table_->columns.begin()->second.tensors.size());
  for (const auto& [name, column] : table_->columns) {
    for (size_t index = 0; index < trees.size(); ++index)
      trees[index][name] = column.tensors[index];
  }
  return trees;
}

absl::StatusOr<DataCollection> DataCollection::Group(const Grouper& grouper,
                                                     const GroupOptions& options) const {
  ABSL_RETURN_IF_ERROR(Expect(/*grouped=*/false, *this, "Group"));
  return Wrap(Catching([&] { return GroupTable(*table_, grouper, options); }));
}

absl::StatusOr<DataCollection> DataCollection::Ungroup() const {
  ABSL_RETURN_IF_ERROR(Expect(/*grouped=*/true, *this, "Ungroup"));
  return Wrap(Catching([&] { return UngroupTable(*table_); }));
}

absl::StatusOr<DataCollection> DataCollection::Regroup(const Grouper& grouper,
                                                       const GroupOptions& options) const {
  ABSL_RETURN_IF_ERROR(Expect(/*grouped=*/true, *this, "Regroup"));
  ABSL_ASSIGN_OR_RETURN(const DataCollection items, Ungroup());
  return items.Group(grouper, options);
}

absl::StatusOr<DataCollection> DataCollection::Apply(
    const AnnotatedModule& module, const std::map<std::string, std::string>& renamed) const {
  ABSL_RETURN_IF_ERROR(Expect(/*grouped=*/true, *this, "Apply"));
  std::map<std::string, std::string> rules = renamed;
  if (rules.empty() && table_->columns.contains("")) {
    rules[""] =
        std::ranges::find_if(module.annotation().signature().inputs, &Leaf::required)->spec.name;
  }
  ABSL_ASSIGN_OR_RETURN(const Table inputs, Rename(*table_, rules));
  return Wrap(Catching([&] { return ApplyModule(inputs, module.state()); }));
}

absl::StatusOr<DataCollection> DataCollection::Select(std::string_view key) const {
  Columns selected;
  for (const auto& [name, column] : table_->columns) {
    if (const std::optional<std::string_view> rest = Below(name, key))
      selected.emplace(*rest, column);
  }
  if (selected.empty()) return NoSuchKey(table_->columns, key);
  return Wrap(table_->With(std::move(selected), table_->lengths));
}

absl::StatusOr<DataCollection> DataCollection::Assign(std::string_view key,
                                                      const DataCollection& part) const {
  Table rest = *table_;
  std::erase_if(rest.columns,
                [&](const auto& column) { return Below(column.first, key).has_value(); });
  // Lengths that only the replaced leaves had need not agree with the new ones.
  if (absl::StatusOr<Table> kept = table_->With(rest.columns, rest.lengths); kept.ok()) {
    rest = *std::move(kept);
  } else {
    rest.lengths = LengthTable();
    for (int64_t item = 0; item < size(); ++item) rest.lengths.Add({});
  }
  return Wrap(JoinTables({{"", &rest}, {key, part.table_.get()}}));
}

absl::StatusOr<DataCollection> DataCollection::To(c10::Device device) const {
  return Wrap(Catching([&]() -> absl::StatusOr<Table> {
    Columns moved = table_->columns;
    for (auto& [name, column] : moved) {
      for (at::Tensor& tensor : column.tensors) tensor = tensor.to(device);
    }
    return table_->With(std::move(moved), table_->lengths);
  }));
}

absl::StatusOr<DataCollection> DataCollection::Masks() const {
  ABSL_RETURN_IF_ERROR(Expect(/*grouped=*/true, *this, "Masks"));
  return Wrap(Catching([&] { return MaskEachLeaf(*table_); }));
}

absl::StatusOr<DataCollection> DataCollection::Mask(const std::vector<std::string>& labels) const {
  ABSL_RETURN_IF_ERROR(Expect(/*grouped=*/true, *this, "Mask"));
  return Wrap(Catching([&] { return MaskOver(*table_, labels); }));
}

absl::StatusOr<DataCollection> DataCollection::BatchesAsItems() const {
  ABSL_RETURN_IF_ERROR(Expect(/*grouped=*/true, *this, "BatchesAsItems"));
  std::set<std::string> labels(table_->signature.labels.begin(), table_->signature.labels.end());
  const Axis batch = ParseShape("b")->front();
  const Axis rows{.kind = Axis::Kind::kLength, .label = FreshLabel("l_rows", labels)};
  Columns columns = table_->columns;
  for (auto& [name, column] : columns) {
    std::ranges::replace(column.shape, batch, rows);
    column.shape.insert(column.shape.begin(), batch);
  }
  return Wrap(Table::OfItems(std::move(columns)));
}

}  // namespace lengthwise
