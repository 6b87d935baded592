// Predicts how long a batch takes.
#ifndef LENGTHWISE_CORE_GROUPING_COST_MODEL_H_
#define LENGTHWISE_CORE_GROUPING_COST_MODEL_H_

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <utility>

namespace lengthwise {

// What a batch asks of a model, padding included. Each term is a sum over its rows.
struct Work {
  static Work OfRow(std::span<const int64_t> lengths);

  Work& operator+=(const Work& other);
  Work operator*(double count) const;

  double rows = 0;
  double steps = 0;  // The sum of a row's lengths: encoders, side by side.
  double cells = 0;  // Their product: layers that act on each position.
  double pairs = 0;  // That, times the longest: attention.
};

class CostModel {
 public:
  virtual ~CostModel() = default;

  // Positive.
  virtual double Seconds(const Work& work) const = 0;
};

// A fixed cost plus a non-negative cost for each term of Work, fitted to measured batches for the
// least relative error. Not thread-safe.
class LearnedCostModel final : public CostModel {
 public:
  double Seconds(const Work& work) const override;

  // A careful measurement, which is believed as it is.
  void Calibrate(const Work& work, double seconds);

  // A live batch, which may have been disturbed, and so moves the model only a little.
  void Observe(const Work& work, double seconds);

 private:
  using Terms = std::array<double, 5>;

  // A running mean of similar batches. Each counts once in the fit however often it is seen, so
  // the shapes of the moment do not crowd out the rest.
  struct Sample {
    Terms terms = {};
    double seconds = 0;
  };

  static Terms TermsOf(const Work& work);
  static std::pair<int, int> BinOf(const Work& work);
  void Fit();

  std::map<std::pair<int, int>, Sample> samples_;
  Terms weights_ = {};
  // Takes up changes that slow every shape alike, such as a busy neighbour. Without it they would
  // make the shapes not run since look cheap.
  double slowdown_ = 1;
  int observed_since_fit_ = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_GROUPING_COST_MODEL_H_
