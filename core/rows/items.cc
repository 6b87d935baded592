#include "core/rows/items.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/base/status.h"
#include "core/rows/mosaic.h"
#include "core/rows/values.h"

namespace lengthwise {
namespace {

// The first `head` and the last `tail` cells of `axis`, side by side.
HostTensor Splice(const View& cells, size_t axis, int64_t head, int64_t tail) {
  Dims dims = cells.dims;
  dims[axis] = head + tail;
  HostTensor spliced = MakeHostTensor(cells.dtype, dims);
  for (const auto& [read, write] : {std::pair<Interval, Interval>({0, head}, {0, head}),
                                    {{cells.dims[axis] - tail, tail}, {head, tail}}}) {
    View from = cells;
    MutableView to = MutableViewOf(spliced);
    from.Narrow(axis, read);
    to.Narrow(axis, write);
    Copy(from, to);
  }
  return spliced;
}

const Leaf& FirstInputWith(const Signature& signature, int label) {
  return *std::ranges::find_if(
      signature.inputs, [&](const Leaf& leaf) { return leaf.required() && leaf.Count(label) > 0; });
}

std::string KeyText(const Signature& signature, const Sent& sent) {
  std::string key;
  for (size_t i = 0; i < sent.inputs.size(); ++i) {
    const Leaf& leaf = signature.inputs[i];
    if (leaf.spec.derive != Derive::kNone) continue;
    const SentInput& input = *sent.inputs[i];
    for (const Extent& extent : input.form) {
      if (extent.axis->id >= 0 && !extent.axis->is_length())
        absl::StrAppend(&key, extent.size, ",");
    }
    if (leaf.Has(Axis::Kind::kAny)) key += ';';
    if (!leaf.batched()) absl::StrAppend(&key, "=", ToHostTensor(input.view).bytes);
  }
  return key;
}

}  // namespace

// Makes the rows of the items that were sent together.
class Items::Maker {
 public:
  Maker(Items& items, const Sent& sent)
      : items_(items), signature_(*items.signature_), sent_(sent) {
    std::string key = KeyText(signature_, sent);
    if (!key.empty()) key_ = BatchKey(items.keys_.emplace_front(std::move(key)));
  }

  absl::Status AddItem(int64_t index, RealCells& real);

 private:
  absl::Status ApplyMasks(int64_t index, RealCells& real);
  absl::Status CheckLength(int label, int64_t size) const;
  void NarrowRow(int label, Interval interval, Row& row) const;
  void Truncate(int label, Row& row);
  absl::Status CheckFormulas(const Row& row) const;

  Items& items_;
  const Signature& signature_;
  const Sent& sent_;
  BatchKey key_;
};

absl::Status Items::Maker::AddItem(int64_t index, RealCells& real) {
  Row row{.key = key_};
  for (size_t label = 0; label < signature_.input_length_count; ++label) {
    row.lengths.push_back(sent_.bindings.sizes()[label]);
    real.push_back({.start = 0, .size = row.lengths.back()});
  }
  row.inputs.resize(sent_.inputs.size());
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    if (signature_.inputs[i].spec.derive != Derive::kNone) continue;
    row.inputs[i] = sent_.inputs[i]->view;
    if (signature_.inputs[i].batched()) row.inputs[i].Select(0, index);
  }
  ABSL_RETURN_IF_ERROR(ApplyMasks(index, real));
  for (int label = 0; label < std::ssize(real); ++label) {
    ABSL_RETURN_IF_ERROR(CheckLength(label, real[label].size));
    NarrowRow(label, real[label], row);
    Truncate(label, row);
  }
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    const Leaf& leaf = signature_.inputs[i];
    const bool from_caller =
        leaf.spec.derive == Derive::kNone && row.inputs[i].data != leaf.default_bytes.data();
    if (!from_caller) continue;
    ABSL_RETURN_IF_ERROR(leaf.below < 0
                             ? CheckRange(leaf, row.inputs[i])
                             : CheckBelow(leaf, row.inputs[i], signature_.labels[leaf.below],
                                          row.lengths[leaf.below]));
  }

  auto& rows = items_.rows_;
  Item& item = items_.items_.emplace_back(Item{.first_row = rows.size()});
  if (const int label = signature_.windowed; label >= 0) {
    item.windows = CutWindows(signature_.lengths[label].spec, row.lengths[label]);
    for (const Interval& window : item.windows) NarrowRow(label, window, rows.emplace_back(row));
  } else {
    rows.push_back(std::move(row));
  }
  return CheckFormulas(rows.back());
}

absl::Status Items::Maker::ApplyMasks(int64_t index, RealCells& real) {
  absl::InlinedVector<const Leaf*, 2> set_by(real.size(), nullptr);
  for (size_t i = 0; i < sent_.inputs.size(); ++i) {
    const Leaf& leaf = signature_.inputs[i];
    if (leaf.spec.derive != Derive::kMask || !sent_.inputs[i]) continue;
    View mask = sent_.inputs[i]->view;
    mask.Select(0, index);
    const auto intervals = FindRealCells(mask);
    if (!intervals.ok()) return About(leaf.entry.subject, intervals.status());
    for (size_t axis = 0; axis < intervals->size(); ++axis) {
      const auto& [annotated, size] = sent_.inputs[i]->form[axis];
      const Interval interval = (*intervals)[axis];
      if (!annotated->is_length()) {
        if (interval.size == size || interval.size == 0) continue;
        return Invalid("%s: %s is not a length, so the mask cannot vary along it",
                       leaf.entry.subject, annotated->label);
      }
      if (const Leaf* other = set_by[annotated->id]; other && real[annotated->id] != interval) {
        return Invalid("%s: marks other cells along %s than %s does", leaf.entry.subject,
                       annotated->label, other->entry.subject);
      }
      real[annotated->id] = interval;
      set_by[annotated->id] = &leaf;
    }
  }
  return absl::OkStatus();
}

absl::Status Items::Maker::CheckLength(int label, int64_t size) const {
  const Length& length = signature_.lengths[label];
  const std::optional<int64_t> longest = length.LongestAccepted();
  const int64_t padded = sent_.bindings.sizes()[label];
  const int64_t most_padded =
      kMostPaddedOverMax * longest.value_or(length.spec.max.value_or(padded));
  const bool too_padded = padded > most_padded && padded > kMostPaddedOverMax * size;
  // What is cut to `max` becomes a multiple.
  const bool cut = !longest && size > length.spec.max.value_or(size);
  const bool multiple = cut || length.RoundDown(size) == size;
  if (size >= length.spec.min && size <= longest.value_or(size) && multiple && !too_padded) {
    return absl::OkStatus();
  }
  const std::string subject =
      absl::StrCat(FirstInputWith(signature_, label).entry.subject, ": length ", length.spec.name);
  const int64_t step = length.spec.multiple_of;
  const std::string also = step == 1 ? "" : absl::StrCat(" and a multiple of ", step);
  if (size < length.spec.min) {
    return Invalid("%s must be at least %d%s, got %d", subject, length.spec.min, also, size);
  }
  if (size > longest.value_or(size)) {
    return Invalid("%s must be at most %d%s, got %d", subject, *longest, also, size);
  }
  if (!multiple) {
    return Invalid("%s must be a multiple of %d, got %d; the nearest are %d and %d", subject, step,
                   size, length.RoundDown(size), length.RoundDown(size) + step);
  }
  return Invalid("%s may be padded to at most %d, got %d", subject, most_padded, padded);
}

void Items::Maker::NarrowRow(int label, Interval interval, Row& row) const {
  if (interval.size == row.lengths[label]) return;
  row.lengths[label] = interval.size;
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    for (size_t axis = 0; axis < row.inputs[i].dims.size(); ++axis) {
      if (sent_.inputs[i]->form[axis].axis->id == label) row.inputs[i].Narrow(axis, interval);
    }
  }
}

void Items::Maker::Truncate(int label, Row& row) {
  const LengthSpec& length = signature_.lengths[label].spec;
  const bool keep_head = length.overflow == Overflow::kKeepHead;
  if ((!keep_head && length.overflow != Overflow::kKeepTail) || row.lengths[label] <= *length.max) {
    return;
  }
  items_.NoteTruncation();
  const KeepEnds ends = length.keep_ends.value_or(KeepEnds());
  const int64_t head = keep_head ? *length.max - ends.last : ends.first;
  const int64_t tail = *length.max - head;
  if (head == 0 || tail == 0) {
    return NarrowRow(
        label, {.start = tail == 0 ? 0 : row.lengths[label] - tail, .size = *length.max}, row);
  }
  row.lengths[label] = *length.max;
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    for (size_t axis = 0; axis < row.inputs[i].dims.size(); ++axis) {
      if (sent_.inputs[i]->form[axis].axis->id != label) continue;
      row.inputs[i] = ViewOf(items_.Keep(Splice(row.inputs[i], axis, head, tail)));
    }
  }
}

// Padding could make a row that is too short for the model look long enough.
absl::Status Items::Maker::CheckFormulas(const Row& row) const {
  if (signature_.lengths.size() == signature_.input_length_count) return absl::OkStatus();
  Dims sizes(sent_.bindings.sizes().begin(), sent_.bindings.sizes().end());
  std::ranges::copy(row.lengths, sizes.begin());
  const absl::Status evaluated = signature_.EvaluateFormulas({sizes.data(), sizes.size()});
  if (evaluated.ok()) return evaluated;
  return Invalid("the model cannot take the lengths %s: %s", FormatDims(row.lengths),
                 evaluated.message());
}

absl::Status Items::Add(std::span<const SentTensor> tensors) {
  ABSL_ASSIGN_OR_RETURN(const Sent sent, Sent::Match(*signature_, tensors, BatchAxis::kAbsent));
  return Add(sent).status();
}

absl::StatusOr<absl::InlinedVector<RealCells, 1>> Items::Add(const Sent& sent) {
  Maker maker(*this, sent);
  absl::InlinedVector<RealCells, 1> real(sent.items);
  // A long list that grew by doubling would touch twice the pages it needs.
  if (items_.empty()) {
    items_.reserve(sent.items);
    rows_.reserve(sent.items);
  }
  for (int64_t index = 0; index < sent.items; ++index) {
    const absl::Status added = maker.AddItem(index, real[index]);
    if (added.ok()) continue;
    return sent.items == 1 && !first_ ? added : About(absl::StrCat("row ", first() + index), added);
  }
  return real;
}

const HostTensor& Items::Keep(HostTensor tensor) {
  kept_bytes_ += std::ssize(tensor.bytes);
  return kept_.emplace_front(std::move(tensor));
}

std::span<const Row> Items::RowsOf(size_t item) const {
  return rows().subspan(items_[item].first_row, std::max<size_t>(items_[item].windows.size(), 1));
}

absl::StatusOr<HostTensor> Items::Output(size_t item, size_t output, const RowOutputs& outputs,
                                         size_t first) const {
  const std::vector<Interval>& windows = items_[item].windows;
  if (windows.empty()) return ToHostTensor(outputs[first][output]);
  const Leaf& leaf = signature_->outputs[output];
  Mosaic mosaic(leaf, windows.size());
  const int join = JoinAxis(*signature_, leaf);
  if (join < 0) {
    for (int64_t window = 0; window < std::ssize(windows); ++window) {
      ABSL_RETURN_IF_ERROR(mosaic.Add(Tile::Of(outputs[first + window][output]).StackedAt(window)));
    }
    return std::move(mosaic).Build();
  }
  const int label = leaf.item_axes[join].id;
  std::vector<Interval> covered;
  for (const Interval& window : windows) {
    ABSL_ASSIGN_OR_RETURN(covered.emplace_back(), OutputInterval(*signature_, label, window));
  }
  const std::vector<Interval> kept = MeetHalfway(covered);
  for (size_t window = 0; window < windows.size(); ++window) {
    Tile tile = Tile::Of(outputs[first + window][output]);
    ABSL_ASSIGN_OR_RETURN(const Form form,
                          Bindings(*signature_).Match(leaf, leaf.item_axes, tile.cells.dims));
    const size_t axis =
        std::ranges::find(form, &leaf.item_axes[join], &Extent::axis) - form.begin();
    tile.cells.Narrow(axis, {kept[window].start - covered[window].start, kept[window].size});
    tile.starts[axis] = kept[window].start;
    tile.least[axis] = kept.back().end();
    ABSL_RETURN_IF_ERROR(mosaic.Add(std::move(tile)));
  }
  return std::move(mosaic).Build();
}

}  // namespace lengthwise
