// Request::Reply: puts rows' outputs together in the caller's layout.
#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"

#include "core/base/status.h"
#include "core/rows/request.h"

namespace lengthwise {

// Lists where each row's output goes in the reply, and then copies them there.
class Request::Assembly {
 public:
  Assembly(const Request& request, size_t output)
      : request_(request),
        signature_(request.signature_),
        output_(output),
        leaf_(signature_.outputs[output]),
        sent_sizes_(request.sent_.bindings) {
    const int join = signature_.windowed < 0 ? -1 : JoinAxis(signature_, leaf_);
    joined_label_ = join < 0 ? -1 : leaf_.item_axes[join].id;
    has_window_axis_ = signature_.windowed >= 0 && join < 0;
    // A row that was cut no longer lines up with what was sent.
    mirrors_ = request.masked_ && !request.truncated_ &&
               signature_.EvaluateFormulas(sent_sizes_.sizes()).ok();
  }

  absl::StatusOr<HostTensor> Build(const RowOutputs& outputs) && {
    for (int64_t index = 0; index < std::ssize(request_.items_); ++index) {
      ABSL_RETURN_IF_ERROR(AddItem(index, outputs));
    }
    constexpr int64_t kMostBytes = std::numeric_limits<int32_t>::max();
    if (CountElements(dims_).value_or(kMostBytes) > kMostBytes / DTypeBytes(leaf_.spec.dtype)) {
      return absl::ResourceExhaustedError(
          absl::StrFormat("%s: the shape %s is over 2 GiB; send fewer or shorter rows",
                          leaf_.entry.subject, FormatDims(dims_)));
    }
    HostTensor reply = MakeHostTensor(leaf_.spec.dtype, dims_);
    for (const Piece& piece : pieces_) {
      MutableView to = MutableViewOf(reply);
      for (size_t axis = 0; axis < piece.starts.size(); ++axis) {
        to.Narrow(axis, {.start = piece.starts[axis], .size = piece.cells.dims[axis]});
      }
      Copy(piece.cells, to);
    }
    return reply;
  }

 private:
  // Some cells, with the reply's rank, and the index in the reply of their first.
  struct Piece {
    View cells;
    Dims starts;
  };

  absl::Status AddItem(int64_t index, const RowOutputs& outputs) {
    const Item& item = request_.items_[index];
    std::vector<Interval> intervals;
    for (size_t i = 0; joined_label_ >= 0 && i < item.windows.size(); ++i) {
      ABSL_ASSIGN_OR_RETURN(intervals.emplace_back(),
                            OutputInterval(signature_, joined_label_, item.windows[i]));
    }
    const std::vector<Interval> kept = MeetHalfway(intervals);
    for (int64_t row = 0; row < std::max<int64_t>(std::ssize(item.windows), 1); ++row) {
      Piece piece{.cells = outputs[item.first_row + row][output_]};
      Bindings bindings = request_.sent_.bindings;
      ABSL_ASSIGN_OR_RETURN(const Form form,
                            bindings.Match(leaf_, leaf_.item_axes, piece.cells.dims));
      Dims least(form.size(), 0);
      for (size_t axis = 0; axis < form.size(); ++axis) {
        const int label = form[axis].axis->is_length() ? form[axis].axis->id : -1;
        const bool joined = label >= 0 && label == joined_label_;
        const Interval place = Mirror(item, label, joined ? kept.back().end() : form[axis].size);
        least[axis] = place.size;
        piece.starts.push_back(place.start + (joined ? kept[row].start : 0));
        if (joined)
          piece.cells.Narrow(axis, {kept[row].start - intervals[row].start, kept[row].size});
      }
      if (has_window_axis_) Prepend(row, piece, least);
      if (request_.sent_.has_batch_axis) Prepend(index, piece, least);
      ABSL_RETURN_IF_ERROR(Add(std::move(piece), least));
    }
    return absl::OkStatus();
  }

  // Where an item's `size` cells start along a length, and the size of that axis in the reply.
  Interval Mirror(const Item& item, int label, int64_t size) const {
    const bool per_window = has_window_axis_ && label >= 0 && !IsMirrorable(label);
    if (!mirrors_ || label < 0 || per_window) return {.start = 0, .size = size};
    const int64_t sent = std::max(sent_sizes_.sizes()[label], size);
    if (label < std::ssize(item.real)) return {.start = item.real[label].start, .size = sent};
    return {.start = PaddedBefore(item, label) ? sent - size : 0, .size = sent};
  }

  // An output that is given window by window has no place in what was sent along the windows.
  bool IsMirrorable(int label) const {
    return label != signature_.windowed && std::cmp_less(label, signature_.input_length_count);
  }

  bool PaddedBefore(const Item& item, int label) const {
    if (label < std::ssize(item.real)) return item.real[label].start > 0;
    if (label >= std::ssize(signature_.lengths) || !signature_.lengths[label].formula) return false;
    return std::ranges::any_of(signature_.lengths[label].formula->Labels(),
                               [&](int source) { return PaddedBefore(item, source); });
  }

  static void Prepend(int64_t index, Piece& piece, Dims& least) {
    piece.cells.dims.insert(piece.cells.dims.begin(), 1);
    piece.cells.strides.insert(piece.cells.strides.begin(), 0);
    piece.starts.insert(piece.starts.begin(), index);
    least.insert(least.begin(), index + 1);
  }

  absl::Status Add(Piece piece, const Dims& least) {
    if (pieces_.empty()) dims_ = least;
    if (dims_.size() != least.size()) {
      return absl::InternalError(
          absl::StrFormat("%s: the model gave this request's rows %d and %d axes",
                          leaf_.entry.subject, dims_.size(), least.size()));
    }
    for (size_t axis = 0; axis < dims_.size(); ++axis)
      dims_[axis] = std::max(dims_[axis], least[axis]);
    pieces_.push_back(std::move(piece));
    return absl::OkStatus();
  }

  const Request& request_;
  const Signature& signature_;
  size_t output_;
  const Leaf& leaf_;
  Bindings sent_sizes_;
  int joined_label_ = -1;
  bool has_window_axis_ = false;
  bool mirrors_ = false;
  std::vector<Piece> pieces_;
  Dims dims_;
};

absl::StatusOr<HostTensor> Request::Reply(size_t output, const RowOutputs& outputs) const {
  if (rows_.size() > 1 || masked_ || signature_.windowed >= 0) {
    return Assembly(*this, output).Build(outputs);
  }
  HostTensor reply = ToHostTensor(outputs[0][output]);
  if (sent_.has_batch_axis) reply.dims.insert(reply.dims.begin(), 1);
  return reply;
}

}  // namespace lengthwise
