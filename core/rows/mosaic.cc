#include "core/rows/mosaic.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_format.h"

namespace lengthwise {

Tile Tile::StackedAt(int64_t index) && {
  cells.PrependAxis();
  starts.insert(starts.begin(), index);
  least.insert(least.begin(), index + 1);
  return std::move(*this);
}

absl::Status Mosaic::Add(Tile tile) {
  if (tiles_.empty()) dims_ = tile.least;
  if (dims_.size() != tile.least.size()) {
    return absl::InternalError(
        absl::StrFormat("%s: the model gave this request's rows %d and %d axes",
                        output_.entry.subject, dims_.size(), tile.least.size()));
  }
  for (size_t axis = 0; axis < dims_.size(); ++axis) {
    dims_[axis] = std::max(dims_[axis], tile.least[axis]);
  }
  tiles_.push_back(std::move(tile));
  return absl::OkStatus();
}

absl::StatusOr<HostTensor> Mosaic::Build() && {
  constexpr int64_t kMostBytes = std::numeric_limits<int32_t>::max();
  if (CountElements(dims_).value_or(kMostBytes) > kMostBytes / DTypeBytes(output_.spec.dtype)) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("%s: the shape %s is over 2 GiB; send fewer or shorter rows",
                        output_.entry.subject, FormatDims(dims_)));
  }
  HostTensor whole = MakeHostTensor(output_.spec.dtype, dims_);
  for (const Tile& tile : tiles_) {
    MutableView to = MutableViewOf(whole);
    for (size_t axis = 0; axis < tile.starts.size(); ++axis) {
      to.Narrow(axis, {.start = tile.starts[axis], .size = tile.cells.dims[axis]});
    }
    Copy(tile.cells, to);
  }
  return whole;
}

}  // namespace lengthwise
