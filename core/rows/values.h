// Checks that read a request's values.
#ifndef LENGTHWISE_CORE_ROWS_VALUES_H_
#define LENGTHWISE_CORE_ROWS_VALUES_H_

#include <cstdint>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "core/annotation/signature.h"
#include "core/rows/view.h"

namespace lengthwise {

// Whether every element lies in the leaf's range. NaN lies in none, and a bool is 0 or 1.
absl::Status CheckRange(const Leaf& leaf, const View& cells);

// The same for a leaf with `below`. `size` is the item's own along that length, and a legal one.
absl::Status CheckBelow(const Leaf& leaf, const View& cells, std::string_view label, int64_t size);

// Where one row of a caller's mask is 1, along each of its axes. `mask` must be dense.
//   [0, 1, 1, 0]  ->  {start 1, size 2}
// InvalidArgument unless the ones form a single block and all else is 0.
absl::StatusOr<absl::InlinedVector<Interval, 2>> FindRealCells(const View& mask);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ROWS_VALUES_H_
