// Runs a module on each batch of a table.
#include <algorithm>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/annotation/matching.h"
#include "core/base/status.h"
#include "core/collection/table.h"
#include "core/padding/padders.h"
#include "core/padding/tensors.h"
#include "core/rows/items.h"
#include "core/runtime/module_state.h"
#include "core/runtime/staged_runner.h"

namespace lengthwise {
namespace {

class Application {
 public:
  // `signature` is the module's, in the table's labels.
  Application(const Table& table, const AnnotatedModule::State& module, Signature signature)
      : table_(table), module_(module), signature_(std::move(signature)) {
    for (const auto& [name, column] : table.columns) {
      for (const Axis& axis : column.shape) labels_.insert(axis.label);
    }
    labels_.insert(signature_.labels.begin(), signature_.labels.end());
    for (const Leaf& leaf : signature_.outputs)
      items_[leaf.spec.name].tensors.resize(table.lengths.size());
  }

  absl::StatusOr<Table> Run() && {
    for (size_t batch = 0; batch < table_.partition->size(); ++batch) {
      ABSL_RETURN_IF_ERROR(About(absl::StrCat("batch ", batch), RunBatch(batch)));
    }
    for (const Leaf& leaf : signature_.outputs) items_[leaf.spec.name].shape = OutputShape(leaf);
    // Grouping them again replaces whatever the module left in the padding.
    ABSL_ASSIGN_OR_RETURN(const Table outputs, Table::OfItems(std::move(items_)));
    ABSL_ASSIGN_OR_RETURN(Table grouped, GroupTable(outputs, FixedGrouper(*table_.partition), {}));
    for (auto& [name, column] : grouped.columns) {
      for (at::Tensor& batch : column.tensors) batch = batch.to(device_);
    }
    return grouped;
  }

 private:
  // The table's leaf for one of the module's inputs; null if the input is derived or takes its
  // default.
  const Leaf* Source(const Leaf& input) const {
    const auto column = table_.columns.find(input.spec.name);
    if (input.spec.derive != Derive::kNone || column == table_.columns.end()) return nullptr;
    return &table_.signature.inputs[std::distance(table_.columns.begin(), column)];
  }

  absl::Status RunBatch(size_t batch) {
    Tensors on_host;
    ABSL_ASSIGN_OR_RETURN(const Items items, MakeItems(batch, on_host));
    const std::vector<const Row*> pointers = Pointers(items.rows());
    Collation collation(signature_, ShapeGrid::Exact(signature_), pointers);
    Tensors inputs;
    for (size_t input = 0; input < signature_.inputs.size(); ++input) {
      ABSL_ASSIGN_OR_RETURN(inputs.emplace_back(), MakeInput(input, batch, collation));
    }
    Tensors outputs = module_.Forward(std::move(inputs));
    if (!outputs.empty() && outputs.front().defined()) device_ = outputs.front().device();
    ABSL_ASSIGN_OR_RETURN(const RowOutputs split, SplitTensors(signature_, collation, outputs));
    for (size_t row = 0; row < split.rows(); ++row) {
      for (size_t output = 0; output < split.outputs(); ++output) {
        items_[signature_.outputs[output].spec.name].tensors[(*table_.partition)[batch][row]] =
            ToTensor(split[row][output]);
      }
    }
    return absl::OkStatus();
  }

  // They point into `on_host`.
  absl::StatusOr<Items> MakeItems(size_t batch, Tensors& on_host) const {
    const std::vector<int64_t>& numbers = (*table_.partition)[batch];
    std::vector<std::vector<std::optional<View>>> cells(numbers.size());  // By item, then by input.
    for (const Leaf& input : signature_.inputs) {
      for (std::vector<std::optional<View>>& item : cells) item.emplace_back();
      const Leaf* const source = Source(input);
      if (source == nullptr) continue;
      if (source->spec.dtype != input.spec.dtype) {
        return Invalid("%s: must be %s, got %s", input.entry.subject, DTypeName(input.spec.dtype),
                       DTypeName(source->spec.dtype));
      }
      on_host.push_back(table_.columns.at(input.spec.name).tensors[batch].cpu());
      const std::vector<View> views = table_.Unbatch(*source, batch, on_host.back());
      for (size_t item = 0; item < cells.size(); ++item) cells[item].back() = views[item];
    }
    Items items(signature_);
    for (size_t item = 0; item < cells.size(); ++item) {
      const absl::StatusOr<Sent> sent = Sent::OfCells(signature_, cells[item]);
      ABSL_RETURN_IF_ERROR(About(absl::StrCat("item ", numbers[item]),
                                 sent.ok() ? items.Add(*sent).status() : sent.status()));
    }
    return items;
  }

  absl::StatusOr<at::Tensor> MakeInput(size_t input, size_t batch,
                                       const Collation& collation) const {
    const Leaf& leaf = signature_.inputs[input];
    const GapFiller& own_filler = module_.fillers()[input];
    if (Source(leaf) == nullptr || own_filler || leaf.spec.pad) {
      return CollateTensor(signature_, collation, input, own_filler);
    }
    const Column& column = table_.columns.at(leaf.spec.name);
    const bool padded_before = std::ranges::any_of(leaf.axes, [&](const LeafAxis& axis) {
      return axis.is_length() && signature_.lengths[axis.id].spec.side == Side::kPre;
    });
    if (!collation.frame().packed() && !padded_before &&
        ViewOf(column.tensors[batch])->dims == DimsOf(collation.InputForm(input))) {
      // A copy, since a module may write to its inputs.
      return column.tensors[batch].clone(c10::MemoryFormat::Contiguous);
    }
    const Padders padders = column.padder ? Padders{{leaf.spec.name, column.padder}} : Padders();
    ABSL_ASSIGN_OR_RETURN(const std::vector<GapFiller> fillers, MakeFillers(signature_, padders));
    return CollateTensor(signature_, collation, input, fillers[input]);
  }

  // Data names every axis, so a run that is new in the output becomes model sizes.
  Shape OutputShape(const Leaf& leaf) {
    const std::vector<at::Tensor>& items = items_[leaf.spec.name].tensors;
    const int64_t run = items.empty() ? 0 : items.front().dim() + 1 - std::ssize(leaf.item_axes);
    Shape shape;
    for (const LeafAxis& axis : leaf.axes) {
      if (axis.kind != Axis::Kind::kAny) shape.push_back(axis);
      for (int64_t i = 0; axis.kind == Axis::Kind::kAny && i < run; ++i) {
        shape.push_back({.kind = Axis::Kind::kModel, .label = FreshLabel("m_any", labels_)});
      }
    }
    return shape;
  }

  const Table& table_;
  const AnnotatedModule::State& module_;
  const Signature signature_;
  std::set<std::string> labels_;
  Columns items_;  // The outputs.
  c10::Device device_ = c10::kCPU;
};

}  // namespace

absl::StatusOr<Table> ApplyModule(const Table& table, const AnnotatedModule::State& module) {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, column] : table.columns) shapes[name] = column.shape;
  ABSL_ASSIGN_OR_RETURN(Signature signature, Specialise(module.annotation().signature(), shapes));
  return Application(table, module, std::move(signature)).Run();
}

}  // namespace lengthwise
