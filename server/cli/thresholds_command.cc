// `lengthwise thresholds`.
#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "nlohmann/json.hpp"

#include "config/lengths_file.h"
#include "config/values.h"
#include "core/base/status.h"
#include "core/grouping/best_thresholds.h"
#include "server/cli/commands.h"

namespace lengthwise {
namespace {

constexpr double kLongestBar = 40;

double PaddingPercent(absl::int128 unpadded, absl::int128 cost) {
  return 100 * static_cast<double>(cost - unpadded) / static_cast<double>(cost);
}

Bucket Total(const std::vector<Bucket>& buckets) {
  Bucket total;
  for (const Bucket& bucket : buckets) {
    total.items += bucket.items;
    total.unpadded_cost += bucket.unpadded_cost;
    total.cost += bucket.cost;
  }
  return total;
}

void PrintReport(const std::vector<Bucket>& buckets, const std::vector<int64_t>& thresholds) {
  const int64_t fullest = std::ranges::max(buckets, {}, &Bucket::items).items;
  std::cout << absl::StrFormat("thresholds: [%s]\n\n%21s %10s %8s\n",
                               absl::StrJoin(thresholds, ", "), "lengths", "items", "padding");
  for (const Bucket& bucket : buckets) {
    const double bar =
        kLongestBar * static_cast<double>(bucket.items) / static_cast<double>(fullest);
    std::cout << absl::StrFormat("%21s %10d %7.1f%%  %s\n",
                                 absl::StrCat(bucket.shortest, " to ", bucket.longest),
                                 bucket.items, PaddingPercent(bucket.unpadded_cost, bucket.cost),
                                 std::string(static_cast<size_t>(std::ceil(bar)), '#'));
  }
  const Bucket total = Total(buckets);
  const absl::int128 one_bucket = buckets.back().cost / buckets.back().items * total.items;
  std::cout << absl::StrFormat(
      "\nPadding is %.1f%% of the cost, against %.1f%% in one bucket.\nThe cost falls from %d to "
      "%d, a saving of %.1f%%.\n",
      PaddingPercent(total.unpadded_cost, total.cost),
      PaddingPercent(total.unpadded_cost, one_bucket), one_bucket, total.cost,
      PaddingPercent(total.cost, one_bucket));
}

void PrintJson(const std::vector<int64_t>& thresholds, absl::int128 cost) {
  nlohmann::ordered_json result = {{"thresholds", thresholds}, {"cost", static_cast<double>(cost)}};
  if (cost <= std::numeric_limits<uint64_t>::max()) result["cost"] = static_cast<uint64_t>(cost);
  std::cout << result << '\n';
}

}  // namespace

absl::Status PrintThresholds(const ThresholdsFlags& flags) {
  constexpr auto kCosts = std::to_array<std::string_view>({"linear", "quadratic"});
  const absl::StatusOr<size_t> cost = ParseChoice(flags.cost, kCosts);
  if (!cost.ok()) return Invalid("--cost %s", cost.status().message());
  ABSL_ASSIGN_OR_RETURN(std::vector<int64_t> lengths, ReadLengths(flags.file));
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<Bucket> buckets,
      BestBuckets(std::move(lengths), flags.count, static_cast<LengthCost>(*cost)));
  std::vector<int64_t> thresholds;
  for (const Bucket& bucket : std::span(buckets).first(buckets.size() - 1))
    thresholds.push_back(bucket.longest);
  if (flags.json) {
    PrintJson(thresholds, Total(buckets).cost);
  } else {
    PrintReport(buckets, thresholds);
  }
  return absl::OkStatus();
}

}  // namespace lengthwise
