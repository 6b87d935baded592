// The default Grouper: it needs no tuning, because it knows what batches cost.
#ifndef LENGTHWISE_CORE_GROUPING_ADAPTIVE_GROUPER_H_
#define LENGTHWISE_CORE_GROUPING_ADAPTIVE_GROUPER_H_

#include "core/grouping/pricing.h"
#include "lengthwise/grouper.h"

namespace lengthwise {

// Partitions the items into legal batches with the least total predicted time.
//
// Items are sorted by their length on the grid, so that a batch is a run of neighbours, and dynamic
// programming picks where the runs end. It tries only a ladder of row counts, which makes it linear
// in the number of items. With several lengths, items are sorted by their cost alone, and a batch
// is priced at the greatest of each length.
class AdaptiveGrouper final : public Grouper {
 public:
  // `pricing` must outlive it.
  explicit AdaptiveGrouper(const Pricing& pricing) : pricing_(pricing) {}

  absl::StatusOr<Partition> Group(const LengthTable& lengths) const override;

 private:
  const Pricing& pricing_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_GROUPING_ADAPTIVE_GROUPER_H_
