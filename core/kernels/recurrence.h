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

// One row at one step.
struct CellRow {
  const float* given;      // The input's part of the gates,
  const float* recurrent;  // and the hidden state's.
  const float* before;     // An LSTM's last memory, or another cell's last hidden state.
  float* hidden;
  float* memory;
  int64_t width;
};

template <Cell kCell>
void Advance(const CellRow row) {
  ForEachVector(row.width, [&](int64_t i, int64_t n) __attribute__((always_inline)) {
    const auto given = [&](int gate) { return LoadUpTo(row.given + gate * row.width + i, n); };
    const auto recurrent = [&](int gate) {
      return LoadUpTo(row.recurrent + gate * row.width + i, n);
    };
    const auto both = [&](int gate) { return given(gate) + recurrent(gate); };
    Floats hidden;
    if constexpr (kCell == Cell::kLstm) {
      const Floats memory =
          Fma(Sigmoid(both(1)), LoadUpTo(row.before + i, n), Sigmoid(both(0)) * Tanh(both(2)));
      StoreUpTo(row.memory + i, memory, n);
      hidden = Sigmoid(both(3)) * Tanh(memory);
    } else if constexpr (kCell == Cell::kGru) {
      const Floats fresh = Tanh(Fma(Sigmoid(both(0)), recurrent(2), given(2)));
      hidden = Fma(Sigmoid(both(1)), LoadUpTo(row.before + i, n) - fresh, fresh);
    } else {
      hidden = Activate<kCell == Cell::kTanh ? Activation::kTanh : Activation::kRelu>(both(0));
    }
    StoreUpTo(row.hidden + i, hidden, n);
  });
}

// Takes `rows` through all the steps. The threads share each step's product.
inline void RecurRows(const Recurrence& job, Span rows, Threads threads) {
  static constexpr void (*kByCell[])(CellRow) = {Advance<Cell::kLstm>, Advance<Cell::kGru>,
                                                 Advance<Cell::kTanh>, Advance<Cell::kRelu>};
  const bool remembers = job.cell == Cell::kLstm;
  const int64_t width = job.width;
  // The spare line keeps rows off each other's sets.
  const int64_t stride = RoundUp(GatesOf(job.cell) * width, kLineWidth) + kLineWidth;
  const Scratch gates(rows.size() * stride);
  Product product = {.input = job.first_hidden + rows.begin * width,
                     .weights = job.weights,
                     .output = gates.floats(),
                     .output_stride = stride,
                     .rows = rows.size(),
                     .depth = width,
                     .width = GatesOf(job.cell) * width};
  const float* before = (remembers ? job.first_memory : job.first_hidden) + rows.begin * width;
  for (int64_t step = 0; step < job.steps; ++step) {
    MultiplyGoing(step % 2 == 0 ? Direction::kForwards : Direction::kBackwards, product, threads);
    const int64_t first = (step * job.rows + rows.begin) * width;
    for (int64_t i = 0; i < rows.size(); ++i) {
      kByCell[static_cast<int>(job.cell)](
          {.given = job.given + (step * job.step_stride + (rows.begin + i) * job.row_stride),
           .recurrent = gates.floats() + i * stride,
           .before = before + i * width,
           .hidden = job.hidden + first + i * width,
           .memory = remembers ? job.memory + first + i * width : nullptr,
           .width = width});
    }
    product.input = job.hidden + first;
    before = (remembers ? job.memory : job.hidden) + first;
  }
}

// With a few rows, a step's time goes to reading the weights. Threads that divided the rows would
// each read them all, so if they are large, it pays to hand each step's product out instead.
inline bool SharesEachStep(const Recurrence& job, Threads threads) {
  constexpr int64_t kFewRowsEach = 4;
  constexpr int64_t kLargeWords = 1 << 17;
  // The cells then run on one thread, which is a small part of a step only in a wide layer.
  constexpr int64_t kWidthPerRow = 32;
  const Weights& weights = job.weights;
  return job.rows < kFewRowsEach * threads.count && job.rows * kWidthPerRow <= job.width &&
         weights.blocks * weights.panels * weights.lines * kLineWidth >= kLargeWords;
}

inline void Recur(const Recurrence& job, Threads threads) {
  // The gates of more would crowd the weights out of the second-level cache.
  constexpr int64_t kMostRows = 96;
  if (job.rows == 0 || job.steps == 0) return;
  if (SharesEachStep(job, threads)) return RecurRows(job, {0, job.rows}, threads);
  threads =
      WorthUsing(threads, 1.0 * job.steps * job.rows * GatesOf(job.cell) * job.width * job.width);
  const int64_t parts = Least(RoundUp(DivideUp(job.rows, kMostRows), threads.count), job.rows);
  Share(threads, parts,
        [&](int64_t part) { RecurRows(job, PartOf({0, job.rows}, part, parts), {.count = 1}); });
}

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_CORE_KERNELS_RECURRENCE_H_
