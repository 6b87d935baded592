#include "core/rows/sent.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"

#include "core/base/status.h"

namespace lengthwise {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 31;

// For each of the signature's inputs, the tensor that was sent for it.
using TensorByInput = absl::InlinedVector<const SentTensor*, 4>;

absl::Status CheckStorage(const Leaf& leaf, const SentTensor& tensor) {
  const std::string& subject = leaf.entry.subject;
  if (tensor.dtype != leaf.spec.dtype) {
    return Invalid("%s: must be %s (%s), got %s", subject, DTypeWireName(leaf.spec.dtype),
                   DTypeName(leaf.spec.dtype), DTypeWireName(tensor.dtype));
  }
  if (tensor.dims.size() > kMostAxes) {
    return Invalid("%s: has %d axes; the limit is %d", subject, tensor.dims.size(), kMostAxes);
  }
  // An empty axis would hide the size of the others, which padding could make real.
  Dims nonempty = tensor.dims;
  std::ranges::replace(nonempty, 0, 1);
  if (CountElements(nonempty).value_or(kMostElements + 1) > kMostElements) {
    return Invalid("%s: the shape %s must have no negative size and at most %d elements", subject,
                   FormatDims(tensor.dims), kMostElements);
  }
  const int64_t bytes = *CountElements(tensor.dims) * DTypeBytes(tensor.dtype);
  if (bytes != std::ssize(tensor.bytes)) {
    return Invalid("%s: %s of shape %s takes %d bytes, got %d", subject,
                   DTypeWireName(tensor.dtype), FormatDims(tensor.dims), bytes,
                   tensor.bytes.size());
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorByInput> AssignToInputs(const Signature& signature,
                                             std::span<const SentTensor> tensors) {
  TensorByInput given(signature.inputs.size(), nullptr);
  for (const SentTensor& tensor : tensors) {
    ABSL_ASSIGN_OR_RETURN(const Leaf* leaf, FindByWireName(signature.inputs, tensor.name));
    const SentTensor*& entry = given[leaf - signature.inputs.data()];
    if (entry != nullptr) return Invalid("%s: was sent twice", leaf->entry.subject);
    ABSL_RETURN_IF_ERROR(CheckStorage(*leaf, tensor));
    entry = &tensor;
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const Leaf& leaf = signature.inputs[i];
    if (given[i] == nullptr && leaf.required()) {
      return Invalid("%s: is missing; send %s of shape %s", leaf.entry.subject,
                     DTypeWireName(leaf.spec.dtype), FormatShape(leaf.WireShape()));
    }
  }
  return given;
}

// The first input that can tell decides for the request; the others then have to agree.
bool HasBatchAxis(const Signature& signature, const TensorByInput& given) {
  const auto open_ended = [](const Leaf& leaf) {
    return leaf.batched() && leaf.Has(Axis::Kind::kAny);
  };
  if (std::ranges::any_of(signature.inputs, open_ended)) return true;
  bool scalars_are_listed = false;
  for (size_t i = 0; i < given.size(); ++i) {
    const Leaf& leaf = signature.inputs[i];
    if (given[i] == nullptr || !leaf.batched()) continue;
    if (!leaf.item_axes.empty()) return given[i]->dims.size() != leaf.item_axes.size();
    scalars_are_listed |= !given[i]->dims.empty();
  }
  return scalars_are_listed;
}

// Removes the axes of size 1 that clients add because they cannot send a scalar, or because they
// give every input a batch axis.
std::span<const int64_t> DropSpareOnes(const Leaf& leaf, std::span<const int64_t> dims) {
  const bool may_have_spare = leaf.batched() ? leaf.item_axes.empty() : !leaf.Has(Axis::Kind::kAny);
  while (may_have_spare && dims.size() > leaf.item_axes.size() && dims.front() == 1) {
    dims = dims.subspan(1);
  }
  return dims;
}

std::string AllowedShapes(const Leaf& leaf, BatchAxis batch_axis) {
  const std::string item = FormatShape(Shape(leaf.item_axes.begin(), leaf.item_axes.end()));
  if (!leaf.batched()) return item;
  if (batch_axis == BatchAxis::kAbsent) return item + " of one item, with no batch axis";
  if (leaf.Has(Axis::Kind::kAny)) return FormatShape(leaf.WireShape());
  return FormatShape(leaf.WireShape()) + " or, with b left out of every input, " + item;
}

absl::StatusOr<SentInput> MatchInput(const Leaf& leaf, const SentTensor& tensor,
                                     BatchAxis batch_axis, Sent& sent) {
  std::span<const int64_t> dims = tensor.dims;
  const int first_axis = leaf.batched() && sent.has_batch_axis && !dims.empty() ? 1 : 0;
  dims = DropSpareOnes(leaf, dims.subspan(first_axis));
  const bool open_ended = leaf.Has(Axis::Kind::kAny);
  const size_t named_axes = leaf.item_axes.size() - (open_ended ? 1 : 0);
  if ((open_ended ? dims.size() < named_axes : dims.size() != named_axes) ||
      (leaf.batched() && sent.has_batch_axis && tensor.dims.empty())) {
    return Invalid("%s: must have the shape %s, got %s", leaf.entry.subject,
                   AllowedShapes(leaf, batch_axis), FormatDims(tensor.dims));
  }
  if (first_axis == 1 && tensor.dims[0] != sent.items) {
    return Invalid("%s: has %d rows, but other inputs have %d", leaf.entry.subject, tensor.dims[0],
                   sent.items);
  }
  SentInput input;
  ABSL_ASSIGN_OR_RETURN(input.form, sent.bindings.Match(leaf, leaf.item_axes, dims, first_axis));
  ABSL_RETURN_IF_ERROR(sent.bindings.BindLengths(leaf, input.form, first_axis));
  for (const Extent& extent : input.form) {
    if (extent.size == 0 && extent.axis->id >= 0 && !extent.axis->is_length()) {
      return Invalid("%s: %s must be at least 1, got the shape %s", leaf.entry.subject,
                     extent.axis->label, FormatDims(tensor.dims));
    }
  }
  Dims full(dims.begin(), dims.end());
  if (leaf.batched()) full.insert(full.begin(), sent.items);
  input.view = View::Dense(reinterpret_cast<const std::byte*>(tensor.bytes.data()), tensor.dtype,
                           std::move(full));
  return input;
}

void AddDefaults(const Signature& signature, Sent& sent) {
  for (size_t i = 0; i < sent.inputs.size(); ++i) {
    const Leaf& leaf = signature.inputs[i];
    if (sent.inputs[i] || !leaf.spec.default_value) continue;
    Form form = sent.bindings.Expand(leaf.item_axes);
    Dims dims = DimsOf(form);
    if (leaf.batched()) dims.insert(dims.begin(), sent.items);
    sent.inputs[i] = {.view = View::Broadcast(leaf.default_bytes.data(), leaf.spec.dtype, dims),
                      .form = std::move(form)};
  }
}

}  // namespace

absl::StatusOr<const Leaf*> FindByWireName(std::span<const Leaf> leaves,
                                           std::string_view wire_name) {
  for (const Leaf& leaf : leaves) {
    if (leaf.spec.wire_name != wire_name) continue;
    if (leaf.sendable()) return &leaf;
    return Invalid("%s: Lengthwise makes this input; leave it out", leaf.entry.subject);
  }
  std::vector<std::string_view> names;
  for (const Leaf& leaf : leaves) {
    if (leaf.sendable()) names.push_back(leaf.spec.wire_name);
  }
  return Invalid("there is no %s %s; %s",
                 leaves.front().entry.path.starts_with("in") ? "input" : "output", Quote(wire_name),
                 Suggest(wire_name, names));
}

int64_t CountItems(const Signature& signature, std::span<const SentTensor> tensors) {
  const absl::StatusOr<TensorByInput> given = AssignToInputs(signature, tensors);
  if (!given.ok() || !HasBatchAxis(signature, *given)) return 1;
  std::optional<int64_t> items;
  for (size_t i = 0; i < given->size(); ++i) {
    const SentTensor* const tensor = (*given)[i];
    if (tensor == nullptr || !signature.inputs[i].batched()) continue;
    if (tensor->dims.empty() || items.value_or(tensor->dims[0]) != tensor->dims[0]) return 1;
    items = tensor->dims[0];
  }
  return std::max<int64_t>(items.value_or(1), 1);
}

void NarrowToItems(const Signature& signature, Interval items, std::span<SentTensor> tensors) {
  for (SentTensor& tensor : tensors) {
    if (!FindByWireName(signature.inputs, tensor.name).value()->batched()) continue;
    const size_t each = tensor.bytes.size() / std::exchange(tensor.dims[0], items.size);
    tensor.bytes = tensor.bytes.substr(items.start * each, items.size * each);
  }
}

absl::StatusOr<Sent> Sent::Match(const Signature& signature, std::span<const SentTensor> tensors,
                                 BatchAxis batch_axis) {
  ABSL_ASSIGN_OR_RETURN(const TensorByInput given, AssignToInputs(signature, tensors));
  Sent sent{.bindings = Bindings(signature),
            .has_batch_axis = batch_axis == BatchAxis::kOptional && HasBatchAxis(signature, given)};
  for (size_t i = given.size(); sent.has_batch_axis && i-- > 0;) {
    const bool tells = given[i] != nullptr && signature.inputs[i].batched();
    if (tells && !given[i]->dims.empty()) sent.items = given[i]->dims[0];
  }
  sent.inputs.resize(given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i] == nullptr) continue;
    ABSL_ASSIGN_OR_RETURN(sent.inputs[i],
                          MatchInput(signature.inputs[i], *given[i], batch_axis, sent));
  }
  AddDefaults(signature, sent);
  return sent;
}

absl::StatusOr<Sent> Sent::OfCells(const Signature& signature,
                                   std::span<const std::optional<View>> cells) {
  Sent sent{.bindings = Bindings(signature)};
  sent.inputs.resize(cells.size());
  for (size_t i = 0; i < cells.size(); ++i) {
    if (!cells[i]) continue;
    const Leaf& leaf = signature.inputs[i];
    SentInput& input = sent.inputs[i].emplace(*cells[i]);
    ABSL_ASSIGN_OR_RETURN(input.form, sent.bindings.Match(leaf, leaf.item_axes, input.view.dims));
    ABSL_RETURN_IF_ERROR(sent.bindings.BindLengths(leaf, input.form));
    if (leaf.batched()) input.view.PrependAxis();
  }
  AddDefaults(signature, sent);
  return sent;
}

}  // namespace lengthwise
