#include "core/probing/comparison.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/str_format.h"

namespace lengthwise {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// An output this small can be near zero by chance, which would blow up a relative error.
constexpr int64_t kFewElements = 16;

constexpr double kLeastTieShare = 0.01;
constexpr double kTieSharePerTolerance = 5;

// In a ranking, one tie swaps two.
constexpr int64_t kElementsPerTie = 2;

struct Gap {
  double worst = 0;
  double magnitude = 0;
  int64_t differing = 0;
  double differing_share = 0;
};

double TieShare(double tolerance) {
  return std::max(kLeastTieShare, kTieSharePerTolerance * tolerance);
}

bool IsTieSized(const Gap& gap, double tolerance) {
  return gap.differing_share <= TieShare(tolerance) ||
         (gap.differing <= kElementsPerTie && std::isfinite(gap.differing_share));
}

Gap Measure(const HostTensor& expected, const HostTensor& actual) {
  if (expected.dims != actual.dims) return {.worst = kInfinity, .differing_share = kInfinity};
  Gap gap;
  const int64_t count = *CountElements(expected.dims);
  const int64_t bytes = DTypeBytes(expected.dtype);
  const std::byte* const expected_data = ViewOf(expected).data;
  const std::byte* const actual_data = ViewOf(actual).data;
  for (int64_t i = 0; i < count; ++i) {
    const Number wanted = Load(expected.dtype, expected_data + i * bytes);
    const Number got = Load(actual.dtype, actual_data + i * bytes);
    if (std::isfinite(wanted)) gap.magnitude = std::max<double>(gap.magnitude, std::abs(wanted));
    if (wanted == got || (std::isnan(wanted) && std::isnan(got))) continue;
    gap.worst =
        std::isnan(wanted - got) ? kInfinity : std::max<double>(gap.worst, std::abs(wanted - got));
    gap.differing_share = static_cast<double>(++gap.differing) / static_cast<double>(count);
  }
  return gap;
}

}  // namespace

double DefaultTolerance(DType dtype) {
  if (dtype == DType::kBfloat16) return 5e-2;
  return dtype == DType::kFloat16 ? 1e-2 : 1e-4;
}

std::string Difference::Describe() const {
  return absl::StrFormat("%s is off by %.2g, where %.2g is allowed, %s", output, error, allowed,
                         where);
}

Comparison::Comparison(const Signature& signature, double tolerance)
    : signature_(signature), tolerance_(tolerance) {}

void Comparison::Add(const Answer& expected, const Answer& actual, std::string where) {
  pairs_.push_back({.expected = &expected, .actual = &actual, .where = std::move(where)});
}

Difference Comparison::Worst() const {
  Difference worst{.allowed = tolerance_};
  for (size_t output = 0; output < signature_.outputs.size() && !pairs_.empty(); ++output) {
    const Leaf& leaf = signature_.outputs[output];
    Difference difference = IsFloating(leaf.spec.dtype) ? OfFloats(output) : OfIntegers(output);
    difference.output = leaf.entry.subject;
    if (output == 0 || difference.error / difference.allowed > worst.error / worst.allowed) {
      worst = std::move(difference);
    }
  }
  return worst;
}

Difference Comparison::OfFloats(size_t output) const {
  std::vector<Gap> gaps;
  std::vector<double> magnitudes;
  for (const Pair& pair : pairs_) {
    gaps.push_back(Measure((*pair.expected)[output], (*pair.actual)[output]));
    magnitudes.push_back(gaps.back().magnitude);
  }
  std::ranges::sort(magnitudes);
  const double typical = magnitudes[magnitudes.size() / 2];
  Difference worst{.allowed = tolerance_, .where = pairs_.front().where};
  for (size_t i = 0; i < gaps.size(); ++i) {
    const bool few = *CountElements((*pairs_[i].expected)[output].dims) < kFewElements;
    const double error = gaps[i].worst / std::max(gaps[i].magnitude, few ? typical : 0);
    if (gaps[i].worst == 0 || error <= worst.error) continue;
    worst.error = error;
    worst.where = pairs_[i].where;
  }
  return worst;
}

Difference Comparison::OfIntegers(size_t output) const {
  Difference mean{.allowed = TieShare(tolerance_), .where = pairs_.front().where};
  double largest = 0;
  for (const Pair& pair : pairs_) {
    const Gap gap = Measure((*pair.expected)[output], (*pair.actual)[output]);
    // The other rows' agreement does not make up for this one.
    if (!IsTieSized(gap, tolerance_)) {
      return {.error = gap.differing_share, .allowed = mean.allowed, .where = pair.where};
    }
    mean.error += gap.differing_share / static_cast<double>(pairs_.size());
    if (gap.differing_share > largest) mean.where = pair.where;
    largest = std::max(largest, gap.differing_share);
  }
  return mean;
}

bool MayBeNearTies(const Signature& signature, double tolerance, const Answer& expected,
                   const Answer& actual) {
  bool differs = false;
  for (size_t output = 0; output < expected.size(); ++output) {
    const Gap gap = Measure(expected[output], actual[output]);
    if (IsFloating(signature.outputs[output].spec.dtype)) {
      if (gap.worst > tolerance * gap.magnitude) return false;
    } else if (IsTieSized(gap, tolerance)) {
      differs |= gap.differing_share > TieShare(tolerance);
    } else {
      return false;
    }
  }
  return differs;
}

}  // namespace lengthwise
