// Groupers decide which items share a batch, from their lengths alone.
#ifndef LENGTHWISE_GROUPER_H_
#define LENGTHWISE_GROUPER_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace lengthwise {

// Each item's size along each length label.
class LengthTable {
 public:
  LengthTable() = default;
  explicit LengthTable(std::vector<std::string> labels);

  // Adds an item. Requires one length for each label.
  void Add(std::span<const int64_t> lengths);

  int64_t size() const { return size_; }
  const std::vector<std::string>& labels() const { return labels_; }

  // One item's lengths, in the order of labels().
  std::span<const int64_t> operator[](int64_t item) const {
    return {lengths_.data() + item * labels_.size(), labels_.size()};
  }

  // Every item's length along `label`, written "l_x" or "L_x".
  absl::StatusOr<std::vector<int64_t>> Column(std::string_view label) const;

 private:
  std::vector<std::string> labels_;
  std::vector<int64_t> lengths_;
  int64_t size_ = 0;
};

// Groups of item indices. Every item is in exactly one group, and no group is empty.
using Partition = std::vector<std::vector<int64_t>>;

// Derive from this, or from LengthGrouper, to write your own. Its result is checked before use.
class Grouper {
 public:
  virtual ~Grouper() = default;

  virtual absl::StatusOr<Partition> Group(const LengthTable& lengths) const = 0;
};

// All items together, in order.
class SingleGrouper final : public Grouper {
 public:
  absl::StatusOr<Partition> Group(const LengthTable& lengths) const override;
};

// The partition that it was given.
class FixedGrouper final : public Grouper {
 public:
  explicit FixedGrouper(Partition partition);

  absl::StatusOr<Partition> Group(const LengthTable& lengths) const override;

 private:
  Partition partition_;
};

// Consecutive runs: the sizes {2, 1} give {{0, 1}, {2}}. They must sum to the number of items.
class RunGrouper final : public Grouper {
 public:
  explicit RunGrouper(std::vector<int64_t> sizes);

  absl::StatusOr<Partition> Group(const LengthTable& lengths) const override;

 private:
  std::vector<int64_t> sizes_;
};

// A base for Groupers that look at one label's length.
class LengthGrouper : public Grouper {
 public:
  explicit LengthGrouper(std::string label);

  absl::StatusOr<Partition> Group(const LengthTable& lengths) const final;

 protected:
  virtual absl::StatusOr<Partition> GroupByLength(std::span<const int64_t> lengths) const = 0;

 private:
  std::string label_;
};

// K thresholds make K + 1 buckets with inclusive upper edges, the last unbounded. Empty buckets are
// dropped, and items keep their order inside a bucket.
//   lengths {10, 20, 12}, thresholds {15}  ->  {{0, 2}, {1}}
// Thresholds may come in any order, but must be distinct and at least one.
class ThresholdGrouper final : public Grouper {
 public:
  ThresholdGrouper(std::string label, std::vector<int64_t> thresholds);

  // Several labels: items share a group if they share a bucket along each.
  explicit ThresholdGrouper(std::map<std::string, std::vector<int64_t>> thresholds);

  absl::StatusOr<Partition> Group(const LengthTable& lengths) const override;

 private:
  std::map<std::string, std::vector<int64_t>> thresholds_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_GROUPER_H_
