// Recurrent layers. A step is a product of the hidden state, and then a cell for each row.
#ifndef LENGTHWISE_CORE_KERNELS_RECURRENCE_H_
#define LENGTHWISE_CORE_KERNELS_RECURRENCE_H_

#include <cstdint>

#include "core/kernels/functions.h"
#include "core/kernels/kernels.h"
#include "core/kernels/product.h"
#include "core/kernels/scratch.h"
#include "core/kernels/sharing.h"
#include "core/kernels/span.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

inline int64_t GatesOf(Cell cell) { return cell == Cell::kLstm ? 4 : cell == Cell::kGru ? 3 : 1; }

// One row at one step. The memories are an LSTM's.
struct CellRow {
  const float* given;      // The input's part of the gates,
  const float* recurrent;  // and the hidden state's.
  const float* ahead;      // The `given` that comes next, which is fetched meanwhile.
  const float* last_memory;
  float* state;  // The hidden state where the product reads it, which is updated.
  float* hidden;
  float* memory;
  int64_t width;
};

template <Cell kCell>
void Advance(const CellRow row) {
  const auto given = [&](int gate, int64_t i, int64_t n) __attribute__((always_inline)) {
    Prefetch(row.ahead + gate * row.width + i);
    return LoadUpTo(row.given + gate * row.width + i, n);
  };
  const auto both = [&](int gate, int64_t i, int64_t n) __attribute__((always_inline)) {
    return given(gate, i, n) + LoadUpTo(row.recurrent + gate * row.width + i, n);
  };
  // In two loops, since a core overlaps more vectors if each has a shorter chain of steps.
  ForEachVector(row.width, [&](int64_t i, int64_t n) __attribute__((always_inline)) {
    if constexpr (kCell == Cell::kLstm) {
      const Floats fresh = Sigmoid(both(0, i, n)) * Tanh(both(2, i, n));
      const Floats last = LoadUpTo(row.last_memory + i, n);
      StoreUpTo(row.memory + i, Fma(Sigmoid(both(1, i, n)), last, fresh), n);
    } else if constexpr (kCell == Cell::kGru) {
      const Floats recalled = LoadUpTo(row.recurrent + 2 * row.width + i, n);
      StoreUpTo(row.hidden + i, Fma(Sigmoid(both(0, i, n)), recalled, given(2, i, n)), n);
    }
  });
  ForEachVector(row.width, [&](int64_t i, int64_t n) __attribute__((always_inline)) {
    Floats hidden;
    if constexpr (kCell == Cell::kLstm) {
      hidden = Sigmoid(both(3, i, n)) * Tanh(LoadUpTo(row.memory + i, n));
    } else if constexpr (kCell == Cell::kGru) {
      const Floats fresh = Tanh(LoadUpTo(row.hidden + i, n));
      hidden = Fma(Sigmoid(both(1, i, n)), LoadUpTo(row.state + i, n) - fresh, fresh);
    } else {
      hidden =
          Activate<kCell == Cell::kTanh ? Activation::kTanh : Activation::kRelu>(both(0, i, n));
    }
    StoreUpTo(row.state + i, hidden, n);
    StoreUpTo(row.hidden + i, hidden, n);
  });
}

// Where the cells of one row are. Its rank is its place among the rows, longest first.
class Sequence {
 public:
  Sequence(const Recurrence& job, int64_t rank)
      : job_(job),
        row_(job.offsets ? job.order[rank] : rank),
        length_(job.offsets ? job.offsets[row_ + 1] - job.offsets[row_] : job.steps) {}

  int64_t length() const { return length_; }

  const float* Given(int64_t step) const {
    const int64_t start =
        job_.offsets ? job_.offsets[row_] * job_.step_stride : row_ * job_.row_stride;
    return job_.given + (start + Position(step) * job_.step_stride);
  }

  // The state after a step, among `all` the cells'.
  float* After(int64_t step, float* all) const {
    const int64_t place = Position(step);
    return all +
           (job_.offsets ? job_.offsets[row_] + place : place * job_.rows + row_) * job_.width;
  }

  const float* Before(int64_t step, const float* first, float* all) const {
    return step == 0 ? first + row_ * job_.width : After(step - 1, all);
  }

 private:
  int64_t Position(int64_t step) const { return job_.reverse ? length_ - 1 - step : step; }

  const Recurrence& job_;
  int64_t row_;
  int64_t length_;
};

// What one of `players` gets when the rows of some ranks are dealt to and fro, so that each has
// about as many cells. It is still longest first.
struct Hand {
  int64_t Rank(int64_t i) const {
    return ranks.begin + i * players + (i % 2 == 0 ? player : players - 1 - player);
  }

  int64_t size() const {
    const int64_t rounds = ranks.size() / players;
    return rounds + (Rank(rounds) < ranks.end ? 1 : 0);
  }

  Span ranks;
  int64_t player = 0;
  int64_t players = 1;
};

// Takes some rows through some steps, from where earlier steps left them. The threads share each
// step's product.
inline void RecurRows(const Recurrence& job, Hand hand, Span steps, Threads threads) {
  static constexpr void (*kByCell[])(CellRow) = {Advance<Cell::kLstm>, Advance<Cell::kGru>,
                                                 Advance<Cell::kTanh>, Advance<Cell::kRelu>};
  const bool remembers = job.cell == Cell::kLstm;
  const int64_t width = job.width;
  const auto sequence = [&](int64_t i) { return Sequence(job, hand.Rank(i)); };
  const auto live = [&](int64_t count, int64_t step) {
    while (count > 0 && sequence(count - 1).length() <= step) --count;
    return count;
  };
  int64_t rows = live(hand.size(), steps.begin);
  // The spare line keeps rows off each other's sets.
  const int64_t stride = RoundUp(GatesOf(job.cell) * width, kLineWidth) + kLineWidth;
  const Scratch gates(rows * stride);
  const Scratch states(rows * width);
  for (int64_t i = 0; i < rows; ++i) {
    __builtin_memcpy(states.floats() + i * width,
                     sequence(i).Before(steps.begin, job.first_hidden, job.hidden),
                     width * sizeof(float));
  }
  for (int64_t step = steps.begin; step < steps.end && rows > 0; rows = live(rows, ++step)) {
    MultiplyGoing(step % 2 == 0 ? Direction::kForwards : Direction::kBackwards,
                  {.input = states.floats(),
                   .weights = job.weights,
                   .output = gates.floats(),
                   .output_stride = stride,
                   .rows = rows,
                   .depth = width,
                   .width = GatesOf(job.cell) * width},
                  threads);
    for (int64_t i = 0; i < rows; ++i) {
      const Sequence own = sequence(i);
      kByCell[static_cast<int>(job.cell)](
          {.given = own.Given(step),
           .recurrent = gates.floats() + i * stride,
           .ahead = i + 1 < rows ? sequence(i + 1).Given(step)
                                 : sequence(0).Given(Least(step + 1, sequence(0).length() - 1)),
           .last_memory = remembers ? own.Before(step, job.first_memory, job.memory) : nullptr,
           .state = states.floats() + i * width,
           .hidden = own.After(step, job.hidden),
           .memory = remembers ? own.After(step, job.memory) : nullptr,
           .width = width});
    }
  }
}

// With a few rows, a step's time goes to reading the weights. Threads that divided the rows would
// each read them all, so if they are large, it pays to hand each step's product out instead.
inline int64_t MostRowsOfSharedStep(const Recurrence& job, Threads threads) {
  constexpr int64_t kFewRowsEach = 4;
  constexpr int64_t kLargeWords = 1 << 17;
  // The cells then run on one thread, which is a small part of a step only in a wide layer.
  constexpr int64_t kWidthPerRow = 32;
  const Weights& weights = job.weights;
  if (weights.blocks * weights.panels * weights.lines * kLineWidth < kLargeWords) return 0;
  return Least(kFewRowsEach * threads.count - 1, job.width / kWidthPerRow);
}

// Each thread takes rows of its own through the first `steps`.
inline void DivideRows(const Recurrence& job, int64_t steps, Threads threads) {
  // The gates of more would crowd the weights out of the second-level cache.
  constexpr int64_t kMostRows = 96;
  int64_t cells = 0;
  for (int64_t rank = 0; rank < job.rows; ++rank)
    cells += Least(Sequence(job, rank).length(), steps);
  threads = WorthUsing(threads, 1.0 * cells * GatesOf(job.cell) * job.width * job.width);
  const int64_t players = Least(threads.count, job.rows);
  const int64_t bands = DivideUp(job.rows, kMostRows * players);
  Share(threads, bands * players, [&](int64_t task) {
    const Hand hand = {PartOf({0, job.rows}, task / players, bands), task % players, players};
    RecurRows(job, hand, {0, steps}, {.count = 1});
  });
}

inline void Recur(const Recurrence& job, Threads threads) {
  const auto length = [&](int64_t rank) {
    return rank < job.rows ? Sequence(job, rank).length() : 0;
  };
  const int64_t few = Least(MostRowsOfSharedStep(job, threads), job.rows);
  // From this step on, only those few rows are left.
  const int64_t tail = length(few);
  if (tail > 0) DivideRows(job, tail, threads);
  RecurRows(job, {.ranks = {0, few}}, {tail, length(0)}, threads);
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_RECURRENCE_H_
