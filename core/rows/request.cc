#include "core/rows/request.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/base/status.h"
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

}  // namespace

absl::StatusOr<std::unique_ptr<Request>> Request::Create(const Signature& signature,
                                                         std::span<const SentTensor> tensors,
                                                         int64_t max_items) {
  ABSL_ASSIGN_OR_RETURN(Sent sent, Sent::Match(signature, tensors, BatchAxis::kOptional));
  if (sent.items < 1 || sent.items > max_items) {
    return Invalid("a request must hold from 1 to %d rows (max_request_rows), got %d", max_items,
                   sent.items);
  }
  return FromSent(signature, std::move(sent));
}

absl::StatusOr<std::unique_ptr<Request>> Request::CreateItem(const Signature& signature,
                                                             std::span<const SentTensor> tensors) {
  ABSL_ASSIGN_OR_RETURN(Sent sent, Sent::Match(signature, tensors, BatchAxis::kAbsent));
  return FromSent(signature, std::move(sent));
}

absl::StatusOr<std::unique_ptr<Request>> Request::FromSent(const Signature& signature, Sent sent) {
  auto request = absl::WrapUnique(new Request(signature, std::move(sent)));
  request->MakeKey();
  for (int64_t index = 0; index < request->sent_.items; ++index) {
    const absl::Status added = request->AddItem(index);
    if (added.ok()) continue;
    return request->sent_.items == 1 ? added : About(absl::StrCat("row ", index), added);
  }
  return request;
}

Request::Request(const Signature& signature, Sent sent)
    : signature_(signature), sent_(std::move(sent)) {}

void Request::MakeKey() {
  for (size_t i = 0; i < sent_.inputs.size(); ++i) {
    const Leaf& leaf = signature_.inputs[i];
    if (leaf.spec.derive != Derive::kNone) continue;
    const SentInput& input = *sent_.inputs[i];
    for (const Extent& extent : input.form) {
      if (extent.axis->id >= 0 && !extent.axis->is_length())
        absl::StrAppend(&key_, extent.size, ",");
    }
    if (leaf.Has(Axis::Kind::kAny)) key_ += ';';
    if (!leaf.batched()) absl::StrAppend(&key_, "=", ToHostTensor(input.view).bytes);
  }
}

absl::Status Request::AddItem(int64_t index) {
  Item item{.first_row = rows_.size()};
  Row row{.key = BatchKey(key_)};
  for (size_t label = 0; label < signature_.input_length_count; ++label) {
    row.lengths.push_back(sent_.bindings.sizes()[label]);
    item.real.push_back({.start = 0, .size = row.lengths.back()});
  }
  row.inputs.resize(sent_.inputs.size());
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    if (signature_.inputs[i].spec.derive != Derive::kNone) continue;
    row.inputs[i] = sent_.inputs[i]->view;
    if (signature_.inputs[i].batched()) row.inputs[i].Select(0, index);
  }
  ABSL_RETURN_IF_ERROR(ApplyMasks(index, item));
  for (int label = 0; label < std::ssize(item.real); ++label) {
    ABSL_RETURN_IF_ERROR(CheckLength(label, item.real[label].size));
    NarrowRow(label, item.real[label], row);
    Truncate(label, row);
  }
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    const Leaf& leaf = signature_.inputs[i];
    const bool from_caller =
        leaf.spec.derive == Derive::kNone && row.inputs[i].data != leaf.default_bytes.data();
    if (from_caller) ABSL_RETURN_IF_ERROR(CheckRange(leaf, row.inputs[i]));
  }

  if (const int label = signature_.windowed; label >= 0) {
    item.windows = CutWindows(signature_.lengths[label].spec, row.lengths[label]);
    for (const Interval& window : item.windows) NarrowRow(label, window, rows_.emplace_back(row));
  } else {
    rows_.push_back(std::move(row));
  }
  items_.push_back(std::move(item));
  return CheckFormulas(rows_.back());
}

absl::Status Request::ApplyMasks(int64_t index, Item& item) {
  absl::InlinedVector<const Leaf*, 2> set_by(item.real.size(), nullptr);
  for (size_t i = 0; i < sent_.inputs.size(); ++i) {
    const Leaf& leaf = signature_.inputs[i];
    if (leaf.spec.derive != Derive::kMask || !sent_.inputs[i]) continue;
    masked_ = true;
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
      if (const Leaf* other = set_by[annotated->id];
          other && item.real[annotated->id] != interval) {
        return Invalid("%s: marks other cells along %s than %s does", leaf.entry.subject,
                       annotated->label, other->entry.subject);
      }
      item.real[annotated->id] = interval;
      set_by[annotated->id] = &leaf;
    }
  }
  return absl::OkStatus();
}

absl::Status Request::CheckLength(int label, int64_t size) const {
  const Length& length = signature_.lengths[label];
  const std::optional<int64_t> longest = length.LongestAccepted();
  const int64_t padded = sent_.bindings.sizes()[label];
  const int64_t most_padded =
      kMostPaddedOverMax * longest.value_or(length.spec.max.value_or(padded));
  const bool too_padded = padded > most_padded && padded > kMostPaddedOverMax * size;
  if (size >= length.spec.min && size <= longest.value_or(size) && !too_padded) {
    return absl::OkStatus();
  }
  const std::string subject =
      absl::StrCat(FirstInputWith(signature_, label).entry.subject, ": length ", length.spec.name);
  if (size < length.spec.min) {
    return Invalid("%s must be at least %d, got %d", subject, length.spec.min, size);
  }
  if (size > longest.value_or(size)) {
    return Invalid("%s must be at most %d, got %d", subject, *longest, size);
  }
  return Invalid("%s may be padded to at most %d, got %d", subject, most_padded, padded);
}

void Request::NarrowRow(int label, Interval interval, Row& row) const {
  if (interval.size == row.lengths[label]) return;
  row.lengths[label] = interval.size;
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    for (size_t axis = 0; axis < row.inputs[i].dims.size(); ++axis) {
      if (sent_.inputs[i]->form[axis].axis->id == label) row.inputs[i].Narrow(axis, interval);
    }
  }
}

void Request::Truncate(int label, Row& row) {
  const LengthSpec& length = signature_.lengths[label].spec;
  const bool keep_head = length.overflow == Overflow::kKeepHead;
  if ((!keep_head && length.overflow != Overflow::kKeepTail) || row.lengths[label] <= *length.max) {
    return;
  }
  truncated_ = true;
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
      row.inputs[i] = ViewOf(spliced_.emplace_front(Splice(row.inputs[i], axis, head, tail)));
    }
  }
}

// Padding could make a row that is too short for the model look long enough.
absl::Status Request::CheckFormulas(const Row& row) const {
  if (signature_.lengths.size() == signature_.input_length_count) return absl::OkStatus();
  Dims sizes(sent_.bindings.sizes().begin(), sent_.bindings.sizes().end());
  std::ranges::copy(row.lengths, sizes.begin());
  const absl::Status evaluated = signature_.EvaluateFormulas({sizes.data(), sizes.size()});
  if (evaluated.ok()) return evaluated;
  return Invalid("the model cannot take the lengths %s: %s", FormatDims(row.lengths),
                 evaluated.message());
}

}  // namespace lengthwise
