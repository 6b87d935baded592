// The Groupers that need no cost model.
#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/log/absl_check.h"
#include "absl/status/status_macros.h"

#include "core/annotation/signature.h"
#include "core/base/status.h"
#include "core/grouping/partition.h"
#include "lengthwise/annotation.h"
#include "lengthwise/grouper.h"

namespace lengthwise {
namespace {

std::vector<int64_t> Consecutive(int64_t first, int64_t count) {
  std::vector<int64_t> items(count);
  std::iota(items.begin(), items.end(), first);
  return items;
}

}  // namespace

LengthTable::LengthTable(std::vector<std::string> labels) : labels_(std::move(labels)) {
  for (std::string& label : labels_) label = CanonicalLabel(label);
}

void LengthTable::Add(std::span<const int64_t> lengths) {
  ABSL_CHECK_EQ(lengths.size(), labels_.size()) << "an item needs one length for each label";
  for (const int64_t length : lengths) lengths_.push_back(length);
  ++size_;
}

absl::StatusOr<std::vector<int64_t>> LengthTable::Column(std::string_view label) const {
  const auto found = std::ranges::find(labels_, CanonicalLabel(label));
  if (found == labels_.end()) {
    const std::vector<std::string_view> known(labels_.begin(), labels_.end());
    return Invalid("there is no length %s; %s", Quote(label), Suggest(label, known));
  }
  std::vector<int64_t> column(size_);
  for (int64_t item = 0; item < size_; ++item)
    column[item] = (*this)[item][found - labels_.begin()];
  return column;
}

absl::Status CheckPartition(const Partition& partition, int64_t items) {
  std::vector<bool> seen(items);
  for (size_t group = 0; group < partition.size(); ++group) {
    if (partition[group].empty()) return Invalid("the partition's group %d is empty", group);
    for (const int64_t item : partition[group]) {
      if (item < 0 || item >= items) {
        return Invalid("the partition has item %d, but there are %d items", item, items);
      }
      if (seen[item]) return Invalid("the partition has item %d twice", item);
      seen[item] = true;
    }
  }
  const auto missing = std::find(seen.begin(), seen.end(), false);
  if (missing == seen.end()) return absl::OkStatus();
  return Invalid("the partition leaves out item %d", missing - seen.begin());
}

absl::StatusOr<Partition> SingleGrouper::Group(const LengthTable& lengths) const {
  if (lengths.size() == 0) return Partition();
  return Partition{Consecutive(0, lengths.size())};
}

FixedGrouper::FixedGrouper(Partition partition) : partition_(std::move(partition)) {}

absl::StatusOr<Partition> FixedGrouper::Group(const LengthTable& lengths) const {
  ABSL_RETURN_IF_ERROR(CheckPartition(partition_, lengths.size()));
  return partition_;
}

RunGrouper::RunGrouper(std::vector<int64_t> sizes) : sizes_(std::move(sizes)) {}

absl::StatusOr<Partition> RunGrouper::Group(const LengthTable& lengths) const {
  Partition partition;
  int64_t taken = 0;
  for (const int64_t size : sizes_) {
    if (size < 1) return Invalid("run sizes must be at least 1, got %d", size);
    if (size > lengths.size() - taken) {
      return Invalid("run sizes sum to more than the %d items", lengths.size());
    }
    partition.push_back(Consecutive(std::exchange(taken, taken + size), size));
  }
  if (taken == lengths.size()) return partition;
  return Invalid("run sizes sum to %d, but there are %d items", taken, lengths.size());
}

LengthGrouper::LengthGrouper(std::string label) : label_(std::move(label)) {}

absl::StatusOr<Partition> LengthGrouper::Group(const LengthTable& lengths) const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> column, lengths.Column(label_));
  return GroupByLength(column);
}

ThresholdGrouper::ThresholdGrouper(std::string label, std::vector<int64_t> thresholds)
    : ThresholdGrouper({{std::move(label), std::move(thresholds)}}) {}

ThresholdGrouper::ThresholdGrouper(std::map<std::string, std::vector<int64_t>> thresholds)
    : thresholds_(std::move(thresholds)) {
  for (auto& [label, edges] : thresholds_) std::ranges::sort(edges);
}

absl::StatusOr<Partition> ThresholdGrouper::Group(const LengthTable& lengths) const {
  if (thresholds_.empty()) return Invalid("give thresholds for at least one length");
  std::vector<Lengths> buckets(lengths.size());
  for (const auto& [label, edges] : thresholds_) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> column, lengths.Column(label));
    if (edges.empty()) return Invalid("give %s at least one threshold", label);
    if (edges.front() < 0) return Invalid("%s has the negative threshold %d", label, edges.front());
    if (const auto twice = std::ranges::adjacent_find(edges); twice != edges.end()) {
      return Invalid("%s has the threshold %d twice", label, *twice);
    }
    for (int64_t item = 0; item < lengths.size(); ++item) {
      buckets[item].push_back(std::ranges::lower_bound(edges, column[item]) - edges.begin());
    }
  }
  return GroupByKey(lengths.size(), [&](int64_t item) { return buckets[item]; });
}

absl::StatusOr<Partition> EqualLengthGrouper::Group(const LengthTable& lengths) const {
  return GroupByKey(lengths.size(), [&](int64_t item) {
    return Lengths(lengths[item].begin(), lengths[item].end());
  });
}

}  // namespace lengthwise
