// The checks of checks.h that concern inputs and outputs.
#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "core/annotation/checks.h"
#include "core/annotation/dtype.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

using Kind = Axis::Kind;

constexpr size_t kMostLeaves = 1024;
constexpr int64_t kMostFixedElements = int64_t{1} << 31;

int64_t CountKind(const Leaf& leaf, Kind kind) {
  return std::ranges::count(leaf.axes, kind, &Axis::kind);
}

absl::Status CheckNames(const std::vector<Leaf>& leaves) {
  if (leaves.size() > kMostLeaves) {
    return leaves[kMostLeaves].entry.Fault("name", "is past the limit of %d tensors", kMostLeaves);
  }
  for (const Leaf& leaf : leaves) {
    const std::string& name = leaf.spec.name;
    if (name.starts_with('.') || name.ends_with('.') || absl::StrContains(name, "..")) {
      return leaf.entry.Fault("name", "dots nest names, so each needs a word on both sides");
    }
    for (const Leaf& other : leaves) {
      if (&other == &leaf) continue;
      if (&other < &leaf && other.spec.name == name) {
        return leaf.entry.Fault("name", "is listed twice; give each tensor its own name");
      }
      if (&other < &leaf && other.spec.wire_name == leaf.spec.wire_name) {
        return leaf.entry.Fault("wire_name", "callers could not tell it from %s; change wire_name",
                                other.entry.subject);
      }
      if (other.spec.name.starts_with(name + ".") || (name.empty() && !other.spec.name.empty())) {
        return leaf.entry.Fault("name", "cannot be both a tensor and the dict that holds %s",
                                Quote(other.spec.name));
      }
    }
  }
  return absl::OkStatus();
}

// Lengthwise sizes derived and default inputs from their shapes alone. An empty axis must not hide
// the others, whose product is a stride.
absl::Status CheckIntegerAxes(const Leaf& leaf) {
  Dims sizes;
  for (const Axis& axis : leaf.axes) sizes.push_back(std::max<int64_t>(axis.size, 1));
  if (CountElements(sizes).value_or(kMostFixedElements + 1) <= kMostFixedElements) {
    return absl::OkStatus();
  }
  return leaf.entry.Fault("shape", "its integer axes make over %d elements", kMostFixedElements);
}

absl::Status CheckPackedShape(const Leaf& leaf) {
  if (!leaf.Has(Kind::kLength)) return absl::OkStatus();
  if (CountKind(leaf, Kind::kLength) == 1 && leaf.axes[0].kind == Kind::kBatch &&
      leaf.axes[1].is_length()) {
    return absl::OkStatus();
  }
  return leaf.entry.Fault("shape",
                          "a packed layout joins (b, l_x, ...) with no further length, "
                          "but the shape is %s",
                          Quote(leaf.spec.shape));
}

absl::Status CheckValues(const Leaf& leaf) {
  const TensorSpec& spec = leaf.spec;
  const std::string_view type = DTypeName(spec.dtype);
  if (spec.range && !(spec.range->min <= spec.range->max)) {
    return leaf.entry.Fault("range", "range [%s, %s] is empty; write the lower bound first",
                            FormatNumber(spec.range->min), FormatNumber(spec.range->max));
  }
  if (spec.range && !(Holds(spec.dtype, spec.range->min) && Holds(spec.dtype, spec.range->max))) {
    return leaf.entry.Fault("range", "range [%s, %s] does not fit %s",
                            FormatNumber(spec.range->min), FormatNumber(spec.range->max), type);
  }
  const auto outside = [&](Number value) {
    return spec.range && !(value >= spec.range->min && value <= spec.range->max);
  };
  if (spec.default_value &&
      (!Holds(spec.dtype, *spec.default_value) || outside(*spec.default_value))) {
    return leaf.entry.Fault("default", "default %s is outside %s",
                            FormatNumber(*spec.default_value),
                            outside(*spec.default_value) ? "its range" : type);
  }
  if (!leaf.Has(Kind::kLength)) {
    if (spec.pad) return leaf.entry.Fault("pad", "has no length axis to pad; remove pad");
    return absl::OkStatus();
  }
  const PadValue pad = spec.pad.value_or(PadValue());
  ABSL_RETURN_IF_ERROR(leaf.entry.Blame("pad", CheckPadValue(pad, spec.dtype, leaf.WireShape())));
  // An integer's range guards an index, which padding would overrun just as a caller could.
  if (const auto bad = std::ranges::find_if(pad.values, outside);
      bad != pad.values.end() && IsInteger(spec.dtype)) {
    return leaf.entry.Fault("pad", "is padded with %s, outside its range; set pad or widen range",
                            FormatNumber(*bad));
  }
  return absl::OkStatus();
}

absl::Status CheckMask(const Leaf& leaf) {
  const TensorSpec& spec = leaf.spec;
  if (spec.pad && spec.derive != Derive::kMask) {
    return leaf.entry.Fault("pad", "derive says what this mask holds on padding; remove pad");
  }
  if (spec.pad && std::ranges::any_of(spec.pad->values, [](Number v) { return v != 0; })) {
    return leaf.entry.Fault("pad", "a mask is 0 on padding; remove pad");
  }
  if (spec.derive == Derive::kAdditiveMask && !IsFloating(spec.dtype)) {
    return leaf.entry.Fault("dtype",
                            "an additive mask is -infinity on padding, which %s cannot hold; use "
                            "a floating dtype, or derive: padding_mask",
                            DTypeName(spec.dtype));
  }
  if (leaf.Has(Kind::kLength)) return absl::OkStatus();
  return leaf.entry.Fault("shape", "a mask needs a length axis, as in (b, l_x)");
}

absl::Status CheckDerived(const Leaf& leaf, const Signature& signature) {
  const TensorSpec& spec = leaf.spec;
  if (!spec.of.empty() && !leaf.counts()) {
    return leaf.entry.Fault("of", "`of` goes with derive: lengths, offsets, batch_sizes or shared");
  }
  if (spec.derive == Derive::kNone) return absl::OkStatus();
  if (spec.default_value) return leaf.entry.Fault("default", "is derived; remove default");
  if (leaf.marks_padding()) return CheckMask(leaf);
  if (spec.derive == Derive::kPositions && CountKind(leaf, Kind::kLength) != 1) {
    return leaf.entry.Fault("shape", "positions need exactly one length axis, as in (b, l_x)");
  }
  if (spec.derive == Derive::kBatchSizes && signature.spec.layout != Layout::kPackedSteps) {
    return leaf.entry.Fault("derive", "batch_sizes describe layout: packed_steps; set that layout");
  }
  if (spec.derive == Derive::kShared &&
      (signature.spec.layout != Layout::kPacked || signature.input_length_count != 1)) {
    return leaf.entry.Fault("derive", "shared goes with layout: packed and one input length");
  }
  return absl::OkStatus();
}

// An input that the caller may leave out takes its sizes from those that the caller must send.
absl::Status CheckSizesKnown(const Leaf& leaf, const Signature& signature) {
  for (const LeafAxis& axis : leaf.item_axes) {
    const auto gives = [&](const Leaf& other) {
      return other.required() && other.Count(axis.id) > 0;
    };
    if (axis.id >= 0 && std::ranges::none_of(signature.inputs, gives)) {
      return leaf.entry.Fault("shape", "no required input has %s, so its size would be unknown",
                              axis.label);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckInput(const Leaf& leaf, const Signature& signature) {
  ABSL_RETURN_IF_ERROR(CheckIntegerAxes(leaf));
  if (CountKind(leaf, Kind::kBatch) > 1) return leaf.entry.Fault("shape", "has b more than once");
  if (CountKind(leaf, Kind::kAny) > 1) {
    return leaf.entry.Fault("shape", "has two runs of any axes, so neither's size could be told");
  }
  if (!leaf.batched() && leaf.Has(Kind::kLength)) {
    return leaf.entry.Fault("shape",
                            "has a length but no batch axis; add b, or write m_NAME for a "
                            "size that the whole batch shares");
  }
  ABSL_RETURN_IF_ERROR(CheckDerived(leaf, signature));
  ABSL_RETURN_IF_ERROR(CheckSizesKnown(leaf, signature));
  return CheckValues(leaf);
}

absl::Status CheckOutput(const Leaf& leaf, const Signature& signature) {
  const TensorSpec& spec = leaf.spec;
  ABSL_RETURN_IF_ERROR(CheckIntegerAxes(leaf));
  for (const auto& [key, present] : {std::pair("range", spec.range.has_value() || leaf.below >= 0),
                                     {"default", spec.default_value.has_value()},
                                     {"pad", spec.pad.has_value()},
                                     {"derive", spec.derive != Derive::kNone},
                                     {"of", !spec.of.empty()}}) {
    if (present) return leaf.entry.Fault(key, "%s applies to inputs only; remove it", key);
  }
  if (CountKind(leaf, Kind::kBatch) != 1) {
    return leaf.entry.Fault("shape", "needs b exactly once, to say which part is whose; got %s",
                            Quote(spec.shape));
  }
  const auto unknown_run = [&](const LeafAxis& axis) {
    const auto has_it = [&](const Leaf& input) { return input.Count(axis.id) > 0; };
    return axis.kind == Kind::kAny && std::ranges::none_of(signature.inputs, has_it);
  };
  if (std::ranges::count_if(leaf.axes, unknown_run) > 1) {
    return leaf.entry.Fault("shape", "has two runs of any axes that no input has");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckPadValue(const PadValue& value, DType dtype, const Shape& shape) {
  Dims fixed;
  for (const Axis& axis : shape) {
    if (axis.kind == Kind::kFixed) fixed.push_back(axis.size);
  }
  if (!value.dims.empty() && value.dims != fixed) {
    return Invalid("pad must be a scalar or have the shape %s of the integer axes in %s, got %s",
                   FormatDims(fixed), FormatShape(shape), FormatDims(value.dims));
  }
  if (CountElements(value.dims) != std::ssize(value.values)) {
    return Invalid("pad has the shape %s but %d values", FormatDims(value.dims),
                   value.values.size());
  }
  for (const Number number : value.values) {
    if (!Holds(dtype, number)) {
      return Invalid("pad %s does not fit %s", FormatNumber(number), DTypeName(dtype));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckLeaves(const Signature& signature) {
  ABSL_RETURN_IF_ERROR(CheckNames(signature.inputs));
  ABSL_RETURN_IF_ERROR(CheckNames(signature.outputs));
  for (const Leaf& leaf : signature.inputs) ABSL_RETURN_IF_ERROR(CheckInput(leaf, signature));
  for (const Leaf& leaf : signature.outputs) ABSL_RETURN_IF_ERROR(CheckOutput(leaf, signature));
  const auto makes_a_row = [](const Leaf& leaf) { return leaf.required() && leaf.batched(); };
  if (std::ranges::none_of(signature.inputs, makes_a_row)) {
    return SpecEntry{.path = "", .subject = "the annotation"}.Fault(
        "inputs", "needs an input that callers must send and whose shape has b");
  }
  if (signature.spec.layout == Layout::kPadded) return absl::OkStatus();
  for (const Leaf& leaf : signature.inputs) ABSL_RETURN_IF_ERROR(CheckPackedShape(leaf));
  for (const Leaf& leaf : signature.outputs) ABSL_RETURN_IF_ERROR(CheckPackedShape(leaf));
  return absl::OkStatus();
}

}  // namespace lengthwise
