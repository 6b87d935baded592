// The checks of checks.h that concern lengths.
#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/annotation/checks.h"
#include "core/annotation/dtype.h"
#include "core/annotation/windows.h"

namespace lengthwise {
namespace {

// Far above any real input, and low enough that sums and roundings of lengths cannot overflow.
constexpr int64_t kLongest = int64_t{1} << 31;
constexpr int64_t kMostWindows = 1 << 16;

absl::Status CheckMultiple(const Length& length, std::string_view key, int64_t value) {
  const int64_t lower = length.RoundDown(value);
  if (lower == value) return absl::OkStatus();
  return Invalid("%s %d is not a multiple of %d, as multiple_of asks; use %s%d", key, value,
                 length.spec.multiple_of, lower > 0 ? absl::StrCat(lower, " or ") : "",
                 lower + length.spec.multiple_of);
}

absl::Status CheckBounds(const Length& length, Layout layout) {
  const LengthSpec& spec = length.spec;
  if (spec.multiple_of < 1 || spec.multiple_of > kLongest) {
    return length.entry.Fault("multiple_of", "multiple_of must be from 1 to %d, got %d", kLongest,
                              spec.multiple_of);
  }
  if (spec.min < 0 || spec.min > kLongest) {
    return length.entry.Fault("min", "min must be from 0 to %d, got %d", kLongest, spec.min);
  }
  for (const auto& [key, value] :
       {std::pair("pad_to", spec.pad_to), {"pad_multiple", spec.pad_multiple}, {"max", spec.max}}) {
    if (value && (*value < 1 || *value > kLongest)) {
      return length.entry.Fault(key, "%s must be from 1 to %d, got %d", key, kLongest, *value);
    }
  }
  for (const auto& [key, value] : {std::pair("pad_to", spec.pad_to),
                                   {"pad_multiple", spec.pad_multiple},
                                   {"max", spec.max},
                                   {"min", spec.min}}) {
    if (value) ABSL_RETURN_IF_ERROR(length.entry.Blame(key, CheckMultiple(length, key, *value)));
  }
  if (spec.max && *spec.max < spec.min) {
    return length.entry.Fault("max", "max %d is below min %d", *spec.max, spec.min);
  }
  if (spec.pad_to && spec.pad_multiple) {
    return length.entry.Fault("pad_multiple", "has both pad_to and pad_multiple; keep one");
  }
  if (spec.pad_to && *spec.pad_to < *spec.max) {
    return length.entry.Fault("pad_to",
                              "pad_to %d is below max %d; lower max, and set overflow to "
                              "cut longer inputs",
                              *spec.pad_to, *spec.max);
  }
  if (layout != Layout::kPadded && (spec.pad_to || spec.pad_multiple || spec.side == Side::kPre)) {
    return length.entry.Fault("",
                              "packed rows have no padding; remove side, pad_to and pad_multiple");
  }
  return absl::OkStatus();
}

absl::Status CheckWindow(const Length& length) {
  const WindowSpec& window = *length.spec.window;
  const int64_t max = *length.spec.max;
  if (window.align < 1 || window.align > max) {
    return length.entry.Fault("window/align", "align must be from 1 to max, got %d", window.align);
  }
  // The last window runs from a multiple of `align` to the input's end.
  ABSL_RETURN_IF_ERROR(
      length.entry.Blame("window/align", CheckMultiple(length, "window: align", window.align)));
  if (window.overlap < 0 || window.overlap > max - window.align) {
    return length.entry.Fault("window/overlap",
                              "overlap must be from 0 to max - align = %d, got %d",
                              max - window.align, window.overlap);
  }
  if (window.max_total < max || window.max_total > kLongest) {
    return length.entry.Fault("window/max_total",
                              "max_total, the longest input to accept, must be "
                              "from max = %d to %d, got %d",
                              max, kLongest, window.max_total);
  }
  const int64_t shortest = max - window.align + length.spec.multiple_of;
  if (shortest < length.spec.min) {
    return length.entry.Fault("window/align",
                              "the last window could be %d long, below min %d; "
                              "lower align or raise max",
                              shortest, length.spec.min);
  }
  if (window.max_total / WindowStride(length.spec) > kMostWindows) {
    return length.entry.Fault("window",
                              "an input could make over %d windows; lower overlap or "
                              "max_total",
                              kMostWindows);
  }
  return absl::OkStatus();
}

absl::Status CheckOverflow(const Length& length) {
  const LengthSpec& spec = length.spec;
  const bool keeps = spec.overflow == Overflow::kKeepHead || spec.overflow == Overflow::kKeepTail;
  if (spec.overflow != Overflow::kReject && !spec.max) {
    return length.entry.Fault("overflow", "overflow needs a max to overflow");
  }
  if (spec.keep_ends && !keeps) {
    return length.entry.Fault("keep_ends", "keep_ends goes with overflow: keep_head or keep_tail");
  }
  if (const auto& ends = spec.keep_ends;
      ends && (ends->first < 0 || ends->last < 0 || ends->first > *spec.max - ends->last)) {
    return length.entry.Fault("keep_ends",
                              "keep_ends must be two counts that sum to at most max "
                              "%d, got [%d, %d]",
                              *spec.max, ends->first, ends->last);
  }
  if (spec.window.has_value() != (spec.overflow == Overflow::kWindows)) {
    return length.entry.Fault(
        spec.window ? "window" : "overflow",
        "overflow: windows and window: {overlap, align, max_total} go together");
  }
  return spec.window ? CheckWindow(length) : absl::OkStatus();
}

absl::Status CheckNewLength(const Length& length) {
  const LengthSpec& spec = length.spec;
  if (spec.max || spec.min != 1 || spec.pad_to || spec.pad_multiple || spec.keep_ends ||
      spec.window || spec.overflow != Overflow::kReject || spec.multiple_of != 1) {
    return length.entry.Fault("",
                              "no input has this length, so it takes no bounds, padding or "
                              "overflow; set those on the input's length");
  }
  return absl::OkStatus();
}

// Windows of a strided model join only if they start on its stride and leave no output uncovered.
absl::Status CheckJoin(const Signature& signature, int label) {
  const Length& length = signature.lengths[signature.windowed];
  const int64_t max = *length.spec.max;
  const int64_t align = length.spec.window->align;
  const auto output_of = [&](int64_t start, int64_t size) -> absl::StatusOr<Interval> {
    const absl::StatusOr<Interval> found =
        OutputInterval(signature, label, {.start = start, .size = size});
    if (found.ok()) return found;
    return signature.lengths[label].entry.Blame("formula", About("formula", found.status()));
  };
  ABSL_ASSIGN_OR_RETURN(const Interval shifted, output_of(align, max));
  constexpr int64_t kProbes = 4096;
  for (int64_t i = 1; i <= kProbes; ++i) {
    ABSL_ASSIGN_OR_RETURN(const Interval further,
                          output_of(align * i, max - length.RoundDown(i % align)));
    if (shifted.start > 0 && further.start % i == 0 && further.start / i == shifted.start) continue;
    return length.entry.Fault("window/align",
                              "windows that start at multiples of %d do not line up "
                              "along %s; set align to the model's stride",
                              align, signature.labels[label]);
  }
  ABSL_ASSIGN_OR_RETURN(const Interval second, output_of(WindowStride(length.spec), max));
  if (second.start <= second.size) return absl::OkStatus();
  return length.entry.Fault("window/overlap",
                            "windows would leave gaps of %d along %s; raise "
                            "overlap",
                            second.start - second.size, signature.labels[label]);
}

// The greatest value that a derived input must hold for one row.
absl::Status CheckCountsFit(const Leaf& leaf, const Signature& signature) {
  const auto axis = std::ranges::find_if(leaf.axes, &LeafAxis::is_length);
  const bool positions = leaf.spec.derive == Derive::kPositions;
  if (!positions && !leaf.counts()) return absl::OkStatus();
  const int64_t max = signature.lengths[positions ? axis->id : leaf.of].spec.max.value_or(2);
  for (const int64_t value : {max - (positions ? 2 : 1), max - (positions ? 1 : 0)}) {
    std::array<std::byte, 8> element = {};
    const auto wanted = static_cast<Number>(std::max<int64_t>(value, 0));
    if (Holds(leaf.spec.dtype, wanted)) Store(leaf.spec.dtype, wanted, element.data());
    if (Load(leaf.spec.dtype, element.data()) == wanted) continue;
    return leaf.entry.Fault("dtype", "%s cannot count to %d; use int32 or int64",
                            DTypeName(leaf.spec.dtype), max);
  }
  return absl::OkStatus();
}

// What Lengthwise itself puts in an input of indices must be legal at the shortest length too.
absl::Status CheckIndices(const Leaf& leaf, const Signature& signature) {
  if (leaf.below < 0) return absl::OkStatus();
  const TensorSpec& spec = leaf.spec;
  const LengthSpec& length = signature.lengths[leaf.below].spec;
  if (!IsInteger(spec.dtype) || spec.derive != Derive::kNone || !spec.range) {
    return leaf.entry.Fault(
        "range", "only integers that callers send can have a range [LOW, %s]; write two numbers",
        length.name);
  }
  if (length.overflow != Overflow::kReject) {
    return leaf.entry.Fault(
        "range",
        "its values are indices along %s, which cutting would spoil; remove that length's overflow",
        length.name);
  }
  std::optional<Number> pad;
  if (leaf.Has(Axis::Kind::kLength)) {
    pad = 0;
    if (spec.pad && !spec.pad->values.empty()) pad = std::ranges::max(spec.pad->values);
  }
  for (const auto& [key, value] :
       {std::pair("pad", pad), {"default", spec.default_value}, {"range", spec.range->min}}) {
    if (!value || *value < length.min) continue;
    return leaf.entry.Fault(key,
                            "%s has the value %s, which is not below %s at its min of %d; lower "
                            "the value, or raise that min",
                            key, FormatNumber(*value), length.name, length.min);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckLengths(const Signature& signature) {
  for (int id = 0; id < std::ssize(signature.lengths); ++id) {
    const Length& length = signature.lengths[id];
    if (std::cmp_greater_equal(id, signature.input_length_count)) {
      ABSL_RETURN_IF_ERROR(CheckNewLength(length));
      continue;
    }
    if (!length.spec.formula.empty() || !length.spec.from_output.empty()) {
      return length.entry.Fault("",
                                "an input has this length, so it takes no formula or "
                                "from_output; give the output's length a label of its own");
    }
    ABSL_RETURN_IF_ERROR(CheckBounds(length, signature.spec.layout));
    ABSL_RETURN_IF_ERROR(CheckOverflow(length));
    if (length.spec.window && id != signature.windowed) {
      return length.entry.Fault("overflow", "only one length can be cut into windows");
    }
  }
  if (signature.spec.layout == Layout::kPackedSteps && signature.lengths.size() != 1) {
    return SpecEntry{.path = "", .subject = "the annotation"}.Fault(
        "layout", "packed_steps needs exactly one length, got %d", signature.lengths.size());
  }
  for (const Leaf& input : signature.inputs) {
    ABSL_RETURN_IF_ERROR(CheckCountsFit(input, signature));
    ABSL_RETURN_IF_ERROR(CheckIndices(input, signature));
  }
  if (signature.windowed < 0) return absl::OkStatus();
  for (const Leaf& output : signature.outputs) {
    const int axis = JoinAxis(signature, output);
    if (axis >= 0) ABSL_RETURN_IF_ERROR(CheckJoin(signature, output.item_axes[axis].id));
  }
  return absl::OkStatus();
}

absl::Status CheckServable(const Signature& signature) {
  for (const std::vector<Leaf>* leaves : {&signature.inputs, &signature.outputs}) {
    if (leaves->front().spec.name.empty())
      return leaves->front().entry.Fault("name", "needs a name");
  }
  for (const Leaf& leaf : signature.inputs) {
    if (leaf.spec.derive == Derive::kNone && IsInteger(leaf.spec.dtype) && !leaf.spec.range) {
      return leaf.entry.Fault("range",
                              "needs range: [LOW, HIGH], since an index out of bounds can "
                              "crash the process; write range: any if no value can");
    }
  }
  for (const Length& length : signature.input_lengths()) {
    if (!length.spec.max) {
      return length.entry.Fault("max", "needs its longest size: lengths: {%s: {max: N}}",
                                length.spec.name);
    }
  }
  return absl::OkStatus();
}

}  // namespace lengthwise
