// The half of Collation that checks a module's outputs and cuts them into rows.
#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"

#include "core/base/status.h"
#include "core/padding/collation.h"

namespace lengthwise {
namespace {

constexpr int64_t kLongestReported = int64_t{1} << 40;

}  // namespace

absl::StatusOr<RowOutputs> Collation::Split(std::span<const View> outputs) {
  absl::StatusOr<RowOutputs> split = SplitChecked(outputs);
  if (split.ok()) return split;
  return absl::InternalError(
      absl::StrCat("the model disagrees with its annotation: ", split.status().message()));
}

absl::StatusOr<RowOutputs> Collation::SplitChecked(std::span<const View> outputs) {
  if (outputs.size() != signature_.outputs.size()) {
    return Invalid("expected %d outputs, got %d", signature_.outputs.size(), outputs.size());
  }
  absl::InlinedVector<Form, 2> forms;
  for (size_t i = 0; i < outputs.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(forms.emplace_back(), MatchOutput(signature_.outputs[i], outputs[i]));
  }
  ABSL_RETURN_IF_ERROR(AddNewLengths(outputs));

  RowOutputs split(rows_.size(), outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Leaf& leaf = signature_.outputs[i];
    for (size_t axis = 0; axis < forms[i].size(); ++axis) {
      if (forms[i][axis].axis->is_length())
        ABSL_RETURN_IF_ERROR(CheckWidth(leaf, axis, forms[i][axis]));
    }
    const bool by_steps = frame_.layout == Layout::kPackedSteps && leaf.Has(Axis::Kind::kLength);
    const Slots<const std::byte> slots(frame_, forms[i],
                                       by_steps ? StepsToRows(outputs[i]) : outputs[i]);
    for (size_t slot = 0; slot < rows_.size(); ++slot) {
      split[frame_.row_in_slot[slot]][i] = slots.Real(static_cast<int64_t>(slot));
    }
  }
  return split;
}

absl::StatusOr<Form> Collation::MatchOutput(const Leaf& leaf, const View& output) {
  if (output.dtype != leaf.spec.dtype) {
    return Invalid("%s: must be %s, got %s", leaf.entry.subject, DTypeName(leaf.spec.dtype),
                   DTypeName(output.dtype));
  }
  ABSL_ASSIGN_OR_RETURN(Form form, bindings_.Match(leaf, frame_.ModuleAxes(leaf), output.dims));
  for (size_t axis = 0; axis < form.size(); ++axis) {
    if (form[axis].axis->kind == Axis::Kind::kBatch && form[axis].size != frame_.slots) {
      return Invalid("%s: axis %d (b) must have size %d, one for each row, got %d",
                     leaf.entry.subject, axis, frame_.slots, form[axis].size);
    }
  }
  return form;
}

absl::Status Collation::AddNewLengths(std::span<const View> outputs) {
  const size_t known = signature_.input_length_count;
  if (signature_.lengths.size() == known) return absl::OkStatus();
  frame_.lengths.resize(signature_.lengths.size());
  Dims sizes(bindings_.sizes().begin(), bindings_.sizes().end());
  if (!frame_.packed())
    ABSL_RETURN_IF_ERROR(signature_.EvaluateFormulas({sizes.data(), sizes.size()}));
  for (size_t label = known; label < frame_.lengths.size(); ++label) {
    frame_.lengths[label] = {.side = signature_.lengths[label].spec.side,
                             .size = sizes[label],
                             .real = std::vector<int64_t>(frame_.slots)};
  }
  for (size_t slot = 0; slot < rows_.size(); ++slot) {
    for (size_t label = 0; label < known; ++label) sizes[label] = frame_.lengths[label].real[slot];
    ABSL_RETURN_IF_ERROR(signature_.EvaluateFormulas({sizes.data(), sizes.size()}));
    for (size_t label = known; label < frame_.lengths.size(); ++label) {
      if (const int source = signature_.lengths[label].from_output; source >= 0) {
        const View& counts = outputs[source];
        const Number count = Load(counts.dtype, counts.data + slot * counts.strides[0]);
        if (count < 0 || count > kLongestReported) {
          return Invalid("%s: gives %s the impossible size %s",
                         signature_.outputs[source].entry.subject, signature_.labels[label],
                         FormatNumber(count));
        }
        sizes[label] = static_cast<int64_t>(count);
      }
      frame_.lengths[label].real[slot] = sizes[label];
    }
  }
  const bool has_spare_cells =
      frame_.packed() && frame_.lengths[0].size > frame_.lengths[0].starts.back();
  for (size_t label = known; frame_.packed() && label < frame_.lengths.size(); ++label) {
    const int64_t total = frame_.lengths[label].Accumulate();
    frame_.lengths[label].size = has_spare_cells ? Bindings::kUnbound : total;
  }
  return absl::OkStatus();
}

// A module may drop columns that are padding in every row, but only from the padded side's end can
// that be told. One that adds columns has changed the length, and must say how.
absl::Status Collation::CheckWidth(const Leaf& leaf, size_t axis, const Extent& extent) const {
  const Frame::Length& length = frame_.lengths[extent.axis->id];
  const bool bounded = length.size != Bindings::kUnbound;
  int64_t least = frame_.packed() ? length.starts.back() : std::ranges::max(length.real);
  if (bounded && length.side == Side::kPre) least = std::max(least, length.size);
  if (extent.size >= least && (!bounded || extent.size <= std::max(length.size, least))) {
    return absl::OkStatus();
  }
  const bool from_input = std::cmp_less(extent.axis->id, signature_.input_length_count);
  return Invalid("%s: axis %d (%s) must have size %s%d, got %d%s", leaf.entry.subject, axis,
                 extent.axis->label, bounded ? "" : "at least ", bounded ? length.size : least,
                 extent.size,
                 from_input ? "; a length that the model changes needs a label of its own, with a "
                              "formula or from_output"
                            : "");
}

View Collation::StepsToRows(const View& output) {
  HostTensor& by_rows = reordered_.emplace_front(MakeHostTensor(output.dtype, output.dims));
  const MutableView all = MutableViewOf(by_rows);
  frame_.ForEachStep([&](int64_t slot, int64_t step, int64_t index) {
    View from = output;
    MutableView to = all;
    from.Narrow(0, {.start = index, .size = 1});
    to.Narrow(0, {.start = frame_.lengths[0].starts[slot] + step, .size = 1});
    Copy(from, to);
  });
  return ViewOf(by_rows);
}

}  // namespace lengthwise
