#include "core/grouping/best_thresholds.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"

namespace lengthwise {
namespace {

using Cost = absl::int128;

// These keep every product below in 128 bits, and the table of choices within 2 GiB.
constexpr int64_t kLongest = int64_t{1} << 31;
constexpr int64_t kMostItems = int64_t{1} << 31;
constexpr int64_t kMostChoices = int64_t{1} << 29;

// The distinct lengths, ascending. Entry j is about the first j of them.
struct Histogram {
  size_t distinct() const { return items.size() - 1; }

  std::vector<int64_t> longest = {0};
  std::vector<int64_t> price = {0};  // Of one item at `longest`.
  std::vector<int64_t> items = {0};
};

Histogram Count(std::vector<int64_t> lengths, LengthCost cost) {
  std::ranges::sort(lengths);
  Histogram histogram;
  for (const int64_t length : lengths) {
    if (length != histogram.longest.back()) {
      histogram.longest.push_back(length);
      histogram.price.push_back(cost == LengthCost::kLinear ? length : length * length);
      histogram.items.push_back(histogram.items.back());
    }
    ++histogram.items.back();
  }
  return histogram;
}

// Given the least cost of each prefix in `buckets` buckets, finds it with one more:
//   next[j] = min over i < j of least[i] + (items[j] - items[i]) * price[j]
// Each i is a line in price[j]. Their slopes fall and the prices rise, so the lower envelope can be
// kept in a queue, and a whole row takes linear time. Returns the best i for each j.
std::vector<uint32_t> AddBucket(const Histogram& histogram, size_t buckets,
                                std::vector<Cost>& least) {
  const std::vector<int64_t>& items = histogram.items;
  const auto hidden = [&](size_t a, size_t b, size_t c) {
    return (least[c] - least[b]) * (items[b] - items[a]) <=
           (least[b] - least[a]) * (items[c] - items[b]);
  };
  std::vector<Cost> next(least.size());
  std::vector<uint32_t> choices(least.size());
  std::vector<uint32_t> envelope;
  size_t front = 0;
  for (size_t j = buckets + 1; j < least.size(); ++j) {
    while (envelope.size() >= front + 2 && hidden(envelope.end()[-2], envelope.back(), j - 1)) {
      envelope.pop_back();
    }
    envelope.push_back(static_cast<uint32_t>(j - 1));
    const auto via = [&](size_t i) {
      return least[i] + Cost(items[j] - items[i]) * histogram.price[j];
    };
    while (front + 1 < envelope.size() && via(envelope[front + 1]) < via(envelope[front])) ++front;
    choices[j] = envelope[front];
    next[j] = via(envelope[front]);
  }
  least = std::move(next);
  return choices;
}

Bucket MakeBucket(const Histogram& histogram, size_t after, size_t last) {
  Bucket bucket{.shortest = histogram.longest[after + 1],
                .longest = histogram.longest[last],
                .items = histogram.items[last] - histogram.items[after]};
  bucket.cost = Cost(bucket.items) * histogram.price[last];
  for (size_t j = after + 1; j <= last; ++j) {
    bucket.unpadded_cost += Cost(histogram.items[j] - histogram.items[j - 1]) * histogram.price[j];
  }
  return bucket;
}

}  // namespace

absl::StatusOr<std::vector<Bucket>> BestBuckets(std::vector<int64_t> lengths, int64_t thresholds,
                                                LengthCost cost) {
  if (thresholds < 1) return Invalid("ask for at least 1 threshold, not %d", thresholds);
  if (std::ssize(lengths) > kMostItems) return Invalid("takes at most %d lengths", kMostItems);
  for (const int64_t length : lengths) {
    if (length < 1 || length > kLongest) {
      return Invalid("lengths must be from 1 to %d, got %d", kLongest, length);
    }
  }
  const Histogram histogram = Count(std::move(lengths), cost);
  const auto distinct = static_cast<int64_t>(histogram.distinct());
  if (distinct <= thresholds) {
    return Invalid(
        "%d thresholds need more than %d distinct lengths, but there are %d; ask for fewer",
        thresholds, thresholds, distinct);
  }
  if (thresholds > kMostChoices / distinct) {
    return Invalid("with %d distinct lengths, ask for at most %d thresholds", distinct,
                   kMostChoices / distinct);
  }

  std::vector<Cost> least(distinct + 1);
  for (int64_t j = 0; j <= distinct; ++j) least[j] = Cost(histogram.items[j]) * histogram.price[j];
  std::vector<std::vector<uint32_t>> choices;
  for (int64_t buckets = 1; buckets <= thresholds; ++buckets) {
    choices.push_back(AddBucket(histogram, buckets, least));
  }
  std::vector<Bucket> best(thresholds + 1);
  size_t last = distinct;
  for (int64_t bucket = thresholds; bucket >= 0; --bucket) {
    const size_t after = bucket == 0 ? 0 : choices[bucket - 1][last];
    best[bucket] = MakeBucket(histogram, after, std::exchange(last, after));
  }
  return best;
}

}  // namespace lengthwise
