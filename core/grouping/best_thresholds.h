// The thresholds that waste least on a sample of lengths.
#ifndef LENGTHWISE_CORE_GROUPING_BEST_THRESHOLDS_H_
#define LENGTHWISE_CORE_GROUPING_BEST_THRESHOLDS_H_

#include <cstdint>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/statusor.h"

namespace lengthwise {

// What an item costs when padded to a length: that length, or its square.
enum class LengthCost : uint8_t { kLinear, kQuadratic };

struct Bucket {
  int64_t shortest = 0;
  int64_t longest = 0;
  int64_t items = 0;
  absl::int128 unpadded_cost = 0;
  absl::int128 cost = 0;  // With every item padded to `longest`.
};

// The `thresholds` + 1 buckets, ascending, whose costs have the least sum. The result is exact, and
// takes time and memory in proportion to `thresholds` times the number of distinct lengths.
// Lengths must be from 1 to 2^31, and more than `thresholds` of them distinct.
absl::StatusOr<std::vector<Bucket>> BestBuckets(std::vector<int64_t> lengths, int64_t thresholds,
                                                LengthCost cost);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_GROUPING_BEST_THRESHOLDS_H_
