#include "core/rows/values.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <type_traits>

#include "core/base/status.h"

namespace lengthwise {
namespace {

// The type that a T is compared in: itself, so that the loop vectorises, unless C++ has no such
// type.
template <typename T>
using Comparable = std::conditional_t<std::is_arithmetic_v<T>, T, Number>;

template <typename T>
Comparable<T> Read(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof(T));
  return static_cast<Comparable<T>>(value);
}

template <typename T>
std::optional<Number> FindOutside(const View& cells, Range range) {
  const auto low = static_cast<Comparable<T>>(static_cast<T>(range.min));
  const auto high = static_cast<Comparable<T>>(static_cast<T>(range.max));
  std::optional<Number> outside;
  ForEachStretch(cells, [&](std::span<const std::byte> stretch) {
    for (size_t at = 0; at < stretch.size() && !outside; at += sizeof(T)) {
      const Comparable<T> value = Read<T>(&stretch[at]);
      if (!(value >= low && value <= high)) outside = static_cast<Number>(value);
    }
  });
  return outside;
}

// The smallest block around a mask's ones, and how many of them there are.
struct Ones {
  Dims first;
  Dims last;
  int64_t count = 0;
};

template <typename T>
absl::StatusOr<Ones> FindOnes(const View& mask) {
  const size_t rank = mask.dims.size();
  Ones ones{.first = mask.dims, .last = Dims(rank, -1)};
  Dims index(rank, 0);
  for (int64_t at = 0, end = mask.Bytes(); at < end; at += sizeof(T)) {
    const Comparable<T> value = Read<T>(mask.data + at);
    if (value != 0 && value != 1) {
      return Invalid("a mask holds only 0 and 1, got %s", FormatNumber(value));
    }
    for (size_t axis = 0; value == 1 && axis < rank; ++axis) {
      ones.first[axis] = std::min(ones.first[axis], index[axis]);
      ones.last[axis] = std::max(ones.last[axis], index[axis]);
    }
    ones.count += value == 1 ? 1 : 0;
    for (size_t axis = rank; axis-- > 0;) {
      if (++index[axis] < mask.dims[axis]) break;
      index[axis] = 0;
    }
  }
  return ones;
}

}  // namespace

absl::Status CheckRange(const Leaf& leaf, const View& cells) {
  if (!leaf.spec.range && cells.dtype != DType::kBool) return absl::OkStatus();
  const Range range = leaf.spec.range.value_or(DTypeLimits(cells.dtype));
  const std::optional<Number> outside =
      VisitDType(cells.dtype, [&]<typename T>(T) { return FindOutside<T>(cells, range); });
  if (!outside) return absl::OkStatus();
  return Invalid("%s: values must be from %s to %s, got %s", leaf.entry.subject,
                 FormatNumber(range.min), FormatNumber(range.max), FormatNumber(*outside));
}

absl::Status CheckBelow(const Leaf& leaf, const View& cells, std::string_view label, int64_t size) {
  const Range range{.min = leaf.spec.range->min,
                    .max = std::min<Number>(leaf.spec.range->max, size - 1)};
  const std::optional<Number> outside =
      VisitDType(cells.dtype, [&]<typename T>(T) { return FindOutside<T>(cells, range); });
  if (!outside) return absl::OkStatus();
  return Invalid("%s: values must be from %s to %s, since this item's %s is %d, got %s",
                 leaf.entry.subject, FormatNumber(range.min), FormatNumber(range.max), label, size,
                 FormatNumber(*outside));
}

absl::StatusOr<absl::InlinedVector<Interval, 2>> FindRealCells(const View& mask) {
  const absl::StatusOr<Ones> ones =
      VisitDType(mask.dtype, [&]<typename T>(T) { return FindOnes<T>(mask); });
  if (!ones.ok()) return ones.status();
  absl::InlinedVector<Interval, 2> intervals(mask.dims.size());
  if (ones->count == 0) return intervals;
  int64_t block = 1;
  for (size_t axis = 0; axis < intervals.size(); ++axis) {
    intervals[axis] = {.start = ones->first[axis],
                       .size = ones->last[axis] - ones->first[axis] + 1};
    block *= intervals[axis].size;
  }
  if (block != ones->count) {
    return Invalid("each row of a mask must be one run of ones, but this one has zeros between");
  }
  return intervals;
}

}  // namespace lengthwise
