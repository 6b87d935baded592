#include "core/grouping/cost_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lengthwise {
namespace {

// No batch is free: waking a worker, planning and handing on the replies take about this long. It
// also keeps a poor fit from concluding that batching never pays.
constexpr double kLeastSeconds = 50e-6;

constexpr double kSampleRate = 0.2;
constexpr double kSlowdownRate = 0.05;
constexpr double kLargestSurprise = 2;
constexpr size_t kSamplesToDoubtSurprises = 6;
constexpr int kSurprisesToBelieve = 3;
constexpr int kObservationsPerFit = 16;
constexpr int kMostSweeps = 2000;

}  // namespace

Work Work::OfRow(std::span<const int64_t> lengths) {
  Work work{.rows = 1, .steps = 0, .cells = 1};
  double longest = 0;
  for (const int64_t length : lengths) {
    const auto size = static_cast<double>(length);
    work.steps += size;
    work.cells *= size;
    longest = std::max(longest, size);
  }
  work.pairs = work.cells * longest;
  return work;
}

Work& Work::operator+=(const Work& other) {
  rows += other.rows;
  steps += other.steps;
  cells += other.cells;
  pairs += other.pairs;
  shared += other.shared;
  return *this;
}

Work Work::operator*(double count) const {
  return {.rows = rows * count,
          .steps = steps * count,
          .cells = cells * count,
          .pairs = pairs * count,
          .shared = shared * count};
}

LinearCostModel::Terms LinearCostModel::TermsOf(const Work& work) {
  return {1, work.steps, work.cells, work.pairs, work.rows};
}

std::pair<int, int> LearnedCostModel::BinOf(const Work& work) {
  return {std::ilogb(work.rows), std::ilogb(work.cells / work.rows + 1)};
}

double LinearCostModel::Seconds(const Work& work) const {
  const Terms terms = TermsOf(work);
  return slowdown_ *
         std::inner_product(terms.begin(), terms.end(), weights_.begin(), kLeastSeconds);
}

void LearnedCostModel::Calibrate(const Work& work, double seconds) {
  samples_[BinOf(work)] = {.terms = TermsOf(work),
                           .seconds = std::max(seconds, kLeastSeconds) / slowdown_};
  weights_ = {};
  Fit();
}

void LearnedCostModel::Observe(const Work& work, double seconds) {
  const auto known = samples_.find(BinOf(work));
  if (known == samples_.end() && samples_.size() < kSamplesToDoubtSurprises) {
    return Calibrate(work, seconds);
  }
  seconds = std::max(seconds, kLeastSeconds);
  FollowSpell(seconds / Seconds(work));
  const double expected = Seconds(work);
  const double surprise = std::clamp(seconds / expected, 1 / kLargestSurprise, kLargestSurprise);
  slowdown_ *= std::pow(surprise, kSlowdownRate);

  const double rate = known == samples_.end() ? 1 : kSampleRate;
  Sample& sample = samples_[BinOf(work)];
  const Terms terms = TermsOf(work);
  for (size_t i = 0; i < terms.size(); ++i)
    sample.terms[i] = std::lerp(sample.terms[i], terms[i], rate);
  sample.seconds = std::lerp(sample.seconds, expected * surprise / slowdown_, rate);
  if (rate == 1 || ++observed_since_fit_ >= kObservationsPerFit) Fit();
}

void LearnedCostModel::FollowSpell(double surprise) {
  const double size = std::abs(std::log(surprise));
  if ((surprise > 1) != (mildest_surprise_ > 1)) surprises_in_a_row_ = 0;
  if (size < std::log(kLargestSurprise)) {
    surprises_in_a_row_ = 0;
  } else if (surprises_in_a_row_++ == 0 || size < std::abs(std::log(mildest_surprise_))) {
    mildest_surprise_ = surprise;
  }
  if (surprises_in_a_row_ < kSurprisesToBelieve) return;
  slowdown_ *= mildest_surprise_;
  surprises_in_a_row_ = 0;
}

// Non-negative least squares by coordinate descent on the normal equations, from the last weights.
void LearnedCostModel::Fit() {
  observed_since_fit_ = 0;
  std::array<Terms, std::tuple_size_v<Terms>> gram = {};
  Terms target = {};
  for (const auto& [bin, sample] : samples_) {
    const double weight = 1 / (sample.seconds * sample.seconds);
    for (size_t i = 0; i < target.size(); ++i) {
      target[i] += weight * sample.terms[i] * (sample.seconds - kLeastSeconds);
      for (size_t j = 0; j < target.size(); ++j)
        gram[i][j] += weight * sample.terms[i] * sample.terms[j];
    }
  }
  for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
    double gained = 0;
    for (size_t i = 0; i < target.size(); ++i) {
      if (gram[i][i] == 0) continue;
      const double fitted =
          std::inner_product(gram[i].begin(), gram[i].end(), weights_.begin(), 0.0);
      const double step = std::max((target[i] - fitted) / gram[i][i], -weights_[i]);
      weights_[i] += step;
      gained += step * step * gram[i][i];
    }
    if (gained < 1e-10) break;
  }
}

}  // namespace lengthwise
