// Building and checking partitions.
#ifndef LENGTHWISE_CORE_GROUPING_PARTITION_H_
#define LENGTHWISE_CORE_GROUPING_PARTITION_H_

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/status/status.h"

#include "lengthwise/grouper.h"

namespace lengthwise {

// Whether each of `items` indices is in exactly one group, and no group is empty.
absl::Status CheckPartition(const Partition& partition, int64_t items);

// Groups the items that have equal `key_of(item)`, in the order of the keys.
template <typename KeyOf>
Partition GroupByKey(int64_t items, const KeyOf& key_of) {
  std::map<decltype(key_of(0)), std::vector<int64_t>> groups;
  for (int64_t item = 0; item < items; ++item) groups[key_of(item)].push_back(item);
  Partition partition;
  partition.reserve(groups.size());
  for (auto& [key, group] : groups) partition.push_back(std::move(group));
  return partition;
}

// Groups only items whose lengths are all equal, so that nothing is padded.
class EqualLengthGrouper final : public Grouper {
 public:
  absl::StatusOr<Partition> Group(const LengthTable& lengths) const override;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_GROUPING_PARTITION_H_
