// Predicts how long a batch takes.
#ifndef LENGTHWISE_CORE_GROUPING_COST_MODEL_H_
#define LENGTHWISE_CORE_GROUPING_COST_MODEL_H_

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <utility>

namespace lengthwise {

// What a batch asks of a model, padding included. Each term is a sum over its rows.
struct Work {
  static Work OfRow(std::span<const int64_t> lengths);

  Work& operator+=(const Work& other);
  Work operator*(double count) const;

  double rows = 0;
  double steps = 0;   // The sum of a row's lengths: encoders, side by side.
  double cells = 0;   // Their product: layers that act on each position.
  double pairs = 0;   // That, times the longest: attention.
  double shared = 0;  // Cells that are taken from another row. `steps` and `cells` leave them out.
};

class CostModel {
 public:
  virtual ~CostModel() = default;

  // Positive.
  virtual double Seconds(const Work& work) const = 0;

  // The factor in Seconds that follows a machine's slow spells. Whoever keeps a prediction can use
  // it to bring that up to date.
  virtual double slowdown() const { return 1; }
};

// A fixed cost plus a non-negative cost for each term of Work.
class LinearCostModel : public CostModel {
 public:
  double Seconds(const Work& work) const final;
  double slowdown() const final { return slowdown_; }

 private:
  friend class LearnedCostModel;

  using Terms = std::array<double, 5>;

  static Terms TermsOf(const Work& work);

  Terms weights_ = {};
  // Takes up changes that slow every shape alike, such as a busy neighbour. Without it they would
  // make the shapes not run since look cheap.
  double slowdown_ = 1;
};

// Fitted to measured batches for the least relative error. Not thread-safe.
class LearnedCostModel final : public LinearCostModel {
 public:
  // A careful measurement, which is believed as it is.
  void Calibrate(const Work& work, double seconds);

  // A live batch, which may have been disturbed, and so moves the model only a little. But three in
  // a row that are all far off the same way show that a slow spell has begun or ended, and are
  // believed at once.
  void Observe(const Work& work, double seconds);

  // Today's predictions, which another thread may read while this goes on learning.
  std::shared_ptr<const CostModel> Snapshot() const {
    return std::make_shared<LinearCostModel>(*this);
  }

 private:
  // A running mean of similar batches. Each counts once in the fit however often it is seen, so
  // the shapes of the moment do not crowd out the rest.
  struct Sample {
    Terms terms = {};
    double seconds = 0;
  };

  static std::pair<int, int> BinOf(const Work& work);
  void FollowSpell(double surprise);
  void Fit();

  std::map<std::pair<int, int>, Sample> samples_;
  int observed_since_fit_ = 0;
  int surprises_in_a_row_ = 0;
  double mildest_surprise_ = 1;  // Of those.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_GROUPING_COST_MODEL_H_
