#include "core/rows/stack.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/base/status.h"
#include "core/rows/mosaic.h"

namespace lengthwise {
namespace {

bool HasMask(const Signature& signature, const Sent& sent) {
  for (size_t i = 0; i < sent.inputs.size(); ++i) {
    if (signature.inputs[i].spec.derive == Derive::kMask && sent.inputs[i]) return true;
  }
  return false;
}

}  // namespace

double OutputBytes(const Signature& signature, double length) {
  double total = 0;
  for (const Leaf& output : signature.outputs) {
    auto bytes = static_cast<double>(DTypeBytes(output.spec.dtype));
    for (const LeafAxis& axis : output.item_axes) {
      const double open = axis.is_length() ? length : kGuessedSize;
      bytes *= axis.kind == Axis::Kind::kFixed ? static_cast<double>(axis.size) : open;
    }
    total += bytes;
  }
  return total;
}

absl::StatusOr<Stack> Stack::Unstack(std::span<const SentTensor> tensors, Items& items) {
  ABSL_ASSIGN_OR_RETURN(const Sent sent,
                        Sent::Match(items.signature(), tensors, BatchAxis::kOptional));
  if (sent.items < 1) return Invalid("a request must hold at least one row, got %d", sent.items);
  return Create(sent, items);
}

absl::StatusOr<Stack> Stack::OfOne(std::span<const SentTensor> tensors, Items& items) {
  ABSL_ASSIGN_OR_RETURN(const Sent sent,
                        Sent::Match(items.signature(), tensors, BatchAxis::kAbsent));
  return Create(sent, items);
}

Stack Stack::OfList(const Items& items, bool has_batch_axis) {
  const Signature& signature = items.signature();
  Stack stack;
  stack.signature_ = &signature;
  stack.has_batch_axis_ = has_batch_axis;
  stack.real_.resize(items.size());
  stack.longest_row_.resize(signature.input_length_count);
  for (const Row& row : items.rows()) {
    std::ranges::transform(row.lengths, stack.longest_row_, stack.longest_row_.begin(),
                           std::ranges::max);
  }
  stack.sent_sizes_.assign(signature.labels.size(), Bindings::kUnbound);
  std::ranges::copy(stack.longest_row_, stack.sent_sizes_.begin());
  return stack;
}

absl::StatusOr<Stack> Stack::Create(const Sent& sent, Items& items) {
  const Signature& signature = items.signature();
  const size_t first = items.size();
  Stack stack;
  ABSL_ASSIGN_OR_RETURN(stack.real_, items.Add(sent));
  stack.signature_ = &signature;
  stack.has_batch_axis_ = sent.has_batch_axis;
  stack.sent_sizes_.assign(sent.bindings.sizes().begin(), sent.bindings.sizes().end());
  stack.longest_row_.resize(signature.input_length_count);
  bool cut = false;
  for (size_t item = 0; item < stack.real_.size(); ++item) {
    const std::span<const Row> rows = items.RowsOf(first + item);
    stack.most_windows_ = std::max(stack.most_windows_, std::ssize(rows));
    for (int label = 0; label < std::ssize(stack.longest_row_); ++label) {
      const int64_t length = rows.front().lengths[label];
      stack.longest_row_[label] = std::max(stack.longest_row_[label], length);
      cut |= label != signature.windowed && length < stack.real_[item][label].size;
    }
  }
  // A row that was cut no longer lines up with what was sent.
  stack.mirrors_ =
      HasMask(signature, sent) && !cut &&
      signature.EvaluateFormulas({stack.sent_sizes_.data(), stack.sent_sizes_.size()}).ok();
  return stack;
}

void Stack::Append(const Stack& next) {
  real_.insert(real_.end(), next.real_.begin(), next.real_.end());
  std::ranges::transform(sent_sizes_, next.sent_sizes_, sent_sizes_.begin(), std::ranges::max);
  std::ranges::transform(longest_row_, next.longest_row_, longest_row_.begin(), std::ranges::max);
  most_windows_ = std::max(most_windows_, next.most_windows_);
  mirrors_ &= next.mirrors_;
}

absl::StatusOr<HostTensor> Stack::Restack(size_t output, std::span<HostTensor> items) const {
  if (items.size() == 1 && !mirrors_) {
    if (has_batch_axis_) items.front().dims.insert(items.front().dims.begin(), 1);
    return std::move(items.front());
  }
  const Leaf& leaf = signature_->outputs[output];
  const size_t first_axis = HasWindowAxis(leaf) ? 1 : 0;
  Mosaic mosaic(leaf, items.size());
  for (int64_t item = 0; item < std::ssize(items); ++item) {
    Tile tile = Tile::Of(ViewOf(items[item]));
    const std::span<const int64_t> dims = std::span(items[item].dims).subspan(first_axis);
    Form form;
    if (mirrors_ && leaf.Has(Axis::Kind::kLength)) {
      ABSL_ASSIGN_OR_RETURN(form, Bindings(*signature_).Match(leaf, leaf.item_axes, dims));
    }
    for (size_t axis = 0; axis < form.size(); ++axis) {
      if (!form[axis].axis->is_length()) continue;
      const Interval place = Mirror(real_[item], leaf, form[axis].axis->id, form[axis].size);
      tile.starts[first_axis + axis] = place.start;
      tile.least[first_axis + axis] = place.size;
    }
    ABSL_RETURN_IF_ERROR(mosaic.Add(has_batch_axis_ ? std::move(tile).StackedAt(item) : tile));
  }
  return std::move(mosaic).Build();
}

double Stack::ExpectedBytes(size_t output, double guess) const {
  const Leaf& leaf = signature_->outputs[output];
  const bool per_window = HasWindowAxis(leaf);
  Dims sizes = sent_sizes_;
  for (int label = 0; label < std::ssize(longest_row_); ++label) {
    const bool as_sent = label == signature_->windowed ? !per_window : mirrors_;
    if (!as_sent) sizes[label] = longest_row_[label];
  }
  signature_->EvaluateFormulas({sizes.data(), sizes.size()}).IgnoreError();
  auto bytes = static_cast<double>(DTypeBytes(leaf.spec.dtype) * std::ssize(real_) *
                                   (per_window ? most_windows_ : 1));
  for (const LeafAxis& axis : leaf.item_axes) {
    const int64_t size = axis.kind == Axis::Kind::kFixed ? axis.size
                         : axis.id >= 0                  ? sizes[axis.id]
                                                         : Bindings::kUnbound;
    bytes *= size == Bindings::kUnbound ? guess : static_cast<double>(size);
  }
  return bytes;
}

bool Stack::HasWindowAxis(const Leaf& output) const {
  return signature_->windowed >= 0 && JoinAxis(*signature_, output) < 0;
}

// Where an item's `size` cells start along a length, and the size of that axis in the reply.
Interval Stack::Mirror(const RealCells& item, const Leaf& output, int label, int64_t size) const {
  const bool is_sent = label < std::ssize(item);
  // An output that is given window by window has no place in what was sent along the windows.
  if (HasWindowAxis(output) && (!is_sent || label == signature_->windowed)) {
    return {.start = 0, .size = size};
  }
  const int64_t sent = std::max(sent_sizes_[label], size);
  if (is_sent) return {.start = item[label].start, .size = sent};
  return {.start = PaddedBefore(item, label) ? sent - size : 0, .size = sent};
}

bool Stack::PaddedBefore(const RealCells& item, int label) const {
  if (label < std::ssize(item)) return item[label].start > 0;
  const std::optional<Formula>& formula = signature_->lengths[label].formula;
  return formula && std::ranges::any_of(formula->Labels(),
                                        [&](int source) { return PaddedBefore(item, source); });
}

}  // namespace lengthwise
