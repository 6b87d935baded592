// Recurrent layers, in every build.
#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "tests/core/kernels/builds.h"
#include "tests/core/kernels/layer.h"
#include "tests/core/kernels/numbers.h"

namespace lengthwise::kernels {
namespace {

constexpr Cell kCellKinds[] = {Cell::kLstm, Cell::kGru, Cell::kTanh, Cell::kRelu};

// A recurrence with its operands. `given` is [rows, steps, gates], so that no stride is the
// output's.
struct RecurrenceCase {
  struct Sizes {
    int64_t steps;
    int64_t rows;
    int64_t width;
  };

  RecurrenceCase(Cell kind, Sizes sizes, Arithmetic arithmetic = kFloat32)
      : cell(kind),
        steps(sizes.steps),
        rows(sizes.rows),
        width(sizes.width),
        gates(width * (kind == Cell::kLstm  ? 4
                       : kind == Cell::kGru ? 3
                                            : 1)),
        layer(TestLayer::Random(arithmetic, width, gates)),
        given(Normal(rows * steps * gates, 0)),
        first_hidden(Normal(rows * width, 1, 0.5F)),
        first_memory(Normal(kind == Cell::kLstm ? rows * width : 0, 2)) {}

  // The hidden states of `count` rows from `first`, and then an LSTM's memories.
  Values Run(const Kernels& kernels, int64_t first, int64_t count, Threads threads = {}) const {
    const bool remembers = cell == Cell::kLstm;
    Values hidden(steps * count * width, kUnwritten);
    Values memory(remembers ? hidden.size() : 0, kUnwritten);
    kernels.recur({.cell = cell,
                   .given = given.data() + first * steps * gates,
                   .step_stride = gates,
                   .row_stride = steps * gates,
                   .weights = layer.weights(),
                   .first_hidden = first_hidden.data() + first * width,
                   .first_memory = remembers ? first_memory.data() + first * width : nullptr,
                   .hidden = hidden.data(),
                   .memory = memory.data(),
                   .steps = steps,
                   .rows = count,
                   .width = width},
                  threads);
    hidden.insert(hidden.end(), memory.begin(), memory.end());
    return hidden;
  }

  void Step(int64_t step, Exact& hidden, Exact& memory) const {
    const auto sigmoid = [](double x) { return Activated(Activation::kSigmoid, x); };
    const auto tanh = [](double x) { return Activated(Activation::kTanh, x); };
    const Exact recurrent = layer.Apply(hidden);
    for (int64_t i = 0; i < rows * width; ++i) {
      const float* const x = &given[(i / width * steps + step) * gates + i % width];
      const double* const h = &recurrent[i / width * gates + i % width];
      const auto both = [&](int gate) { return x[gate * width] + h[gate * width]; };
      if (cell == Cell::kLstm) {
        memory[i] = sigmoid(both(1)) * memory[i] + sigmoid(both(0)) * tanh(both(2));
        hidden[i] = sigmoid(both(3)) * tanh(memory[i]);
      } else if (cell == Cell::kGru) {
        const double fresh = tanh(x[2 * width] + sigmoid(both(0)) * h[2 * width]);
        hidden[i] = (1 - sigmoid(both(1))) * fresh + sigmoid(both(1)) * hidden[i];
      } else {
        hidden[i] = Activated(cell == Cell::kTanh ? Activation::kTanh : Activation::kRelu, both(0));
      }
    }
  }

  Exact Plain() const {
    Exact hidden(first_hidden.begin(), first_hidden.end());
    Exact memory(first_memory.begin(), first_memory.end());
    Exact states;
    Exact memories;
    for (int64_t step = 0; step < steps; ++step) {
      Step(step, hidden, memory);
      states.insert(states.end(), hidden.begin(), hidden.end());
      memories.insert(memories.end(), memory.begin(), memory.end());
    }
    states.insert(states.end(), memories.begin(), memories.end());
    return states;
  }

  Cell cell;
  int64_t steps;
  int64_t rows;
  int64_t width;
  int64_t gates;
  TestLayer layer;
  Values given;
  Values first_hidden;
  Values first_memory;
};

// The first cells of each of a case's rows, end to end, and then two spare ones.
struct PackedCase {
  PackedCase(const RecurrenceCase& whole, const std::vector<int32_t>& lengths, bool backwards)
      : padded(whole), reverse(backwards), offsets(lengths.size() + 1), order(lengths.size()) {
    std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(), [&](int32_t row) { return lengths[row]; });
    cells = offsets.back() + 2;
    given = Values(cells * padded.gates, kNan);
    ForEachCell([&](int64_t row, int64_t step, int64_t cell) {
      std::copy_n(&padded.given[(row * padded.steps + step) * padded.gates], padded.gates,
                  &given[cell * padded.gates]);
    });
  }

  void ForEachCell(const std::function<void(int64_t, int64_t, int64_t)>& visit) const {
    for (int64_t row = 0; row < padded.rows; ++row) {
      for (int64_t step = 0; step < offsets[row + 1] - offsets[row]; ++step)
        visit(row, step, reverse ? offsets[row + 1] - 1 - step : offsets[row] + step);
    }
  }

  int64_t States() const { return padded.cell == Cell::kLstm ? 2 : 1; }

  Values Run(const Kernels& kernels, Threads threads = {}) const {
    Values states(States() * cells * padded.width, kUnwritten);
    kernels.recur({.cell = padded.cell,
                   .given = given.data(),
                   .step_stride = padded.gates,
                   .offsets = offsets.data(),
                   .order = order.data(),
                   .reverse = reverse,
                   .weights = padded.layer.weights(),
                   .first_hidden = padded.first_hidden.data(),
                   .first_memory = padded.first_memory.data(),
                   .hidden = states.data(),
                   .memory = states.data() + cells * padded.width,
                   .rows = padded.rows,
                   .width = padded.width},
                  threads);
    return states;
  }

  // What `Run` should give, from the padded case's states.
  template <typename Numbers>
  Numbers Pack(const Numbers& all) const {
    const int64_t width = padded.width;
    Numbers states(States() * cells * width, kUnwritten);
    for (int64_t state = 0; state < States(); ++state) {
      ForEachCell([&](int64_t row, int64_t step, int64_t cell) {
        std::copy_n(&all[((state * padded.steps + step) * padded.rows + row) * width], width,
                    &states[(state * cells + cell) * width]);
      });
    }
    return states;
  }

  const RecurrenceCase& padded;
  bool reverse;
  std::vector<int32_t> offsets;
  std::vector<int32_t> order;
  int64_t cells;
  Values given;
};

using RecurrenceTest = BuildTest;
LENGTHWISE_TEST_EACH_BUILD(RecurrenceTest);

TEST_P(RecurrenceTest, StepsEveryCellAtOddSizes) {
  const RecurrenceCase::Sizes sizes[] = {{0, 2, 5},  {3, 0, 5},   {1, 1, 1},
                                         {9, 7, 19}, {3, 101, 8}, {4, 2, 83}};
  for (const Cell cell : kCellKinds) {
    for (const auto& size : sizes) {
      SCOPED_TRACE(testing::Message()
                   << "cell " << static_cast<int>(cell) << ", " << size.width << " wide");
      const RecurrenceCase single(cell, size);
      const Exact exact = single.Plain();
      const Values actual = single.Run(kernels(), 0, size.rows);
      EXPECT_TRUE(Near(actual, exact, 2e-6 * Largest(exact)));
      EXPECT_TRUE(SameBits(actual, single.Run(peer(), 0, size.rows)));
      const RecurrenceCase half(cell, size, kBfloat16);
      EXPECT_TRUE(Near(half.Run(kernels(), 0, size.rows), exact, 0x1p-6 * Largest(exact)));
    }
  }
}

TEST_P(RecurrenceTest, StepsLayerOfSeveralBlocks) {
  for (const auto& [arithmetic, limit] :
       {std::pair(kFloat32, 3e-6), {kPairedFloat32, 3e-6}, {kPairedInt16, 1e-3}}) {
    const RecurrenceCase wide(Cell::kTanh, {3, 2, 531}, arithmetic);
    EXPECT_TRUE(Near(wide.Run(kernels(), 0, 2, RealThreads(3)), wide.Plain(), limit));
  }
}

TEST_P(RecurrenceTest, SaturatesGatesOnOutliers) {
  for (const Cell cell : {Cell::kLstm, Cell::kGru, Cell::kTanh}) {
    RecurrenceCase layer(cell, {4, 3, 21});
    const float outliers[] = {1e30F, -1e30F, kInf, -kInf};
    for (size_t i = 0; i < layer.given.size(); i += 5) layer.given[i] = outliers[i % 4];
    EXPECT_TRUE(Near(layer.Run(kernels(), 0, 3), layer.Plain(), 3e-6)) << static_cast<int>(cell);
  }
}

// Threads divide the rows of the narrow layers, and each step of the wide one.
TEST_P(RecurrenceTest, GivesRowTheSameBitsBesideAnyNeighbourOnAnyThreads) {
  const std::pair<Cell, RecurrenceCase::Sizes> kinds[] = {
      {Cell::kLstm, {4, 29, 45}}, {Cell::kGru, {4, 29, 45}}, {Cell::kLstm, {2, 3, 187}}};
  for (const auto& [cell, sizes] : kinds) {
    RecurrenceCase layer(cell, sizes);
    const auto [steps, rows, width] = sizes;
    for (int64_t row = 0; row < rows; row += 2)
      layer.first_hidden[row * width] = kPoisons[row / 2 % 3];
    Values alone((cell == Cell::kLstm ? 2 : 1) * steps * rows * width);
    for (int64_t row = 0; row < rows; ++row) {
      const Values own = layer.Run(kernels(), row, 1);
      for (size_t i = 0; i < own.size(); ++i)
        alone[(i / width * rows + row) * width + i % width] = own[i];
    }
    EXPECT_TRUE(SameBits(Slice(alone, 0, width), Values(width, kNan)));
    for (const Threads threads : SomeThreads())
      EXPECT_TRUE(SameBits(layer.Run(kernels(), 0, rows, threads), alone))
          << width << " wide on " << threads.count << " threads";
  }
}

TEST_P(RecurrenceTest, StepsPackedRowsInBothDirections) {
  const std::vector<int32_t> batches[] = {{}, {0, 0}, {1}, {7}, {3, 0, 7, 1, 7, 2, 0}};
  for (const Cell cell : kCellKinds) {
    for (const std::vector<int32_t>& lengths : batches) {
      RecurrenceCase layer(cell, {7, std::ssize(lengths), 19});
      const float outliers[] = {1e30F, -1e30F, kInf, -kInf};
      for (size_t i = 0; cell != Cell::kRelu && i < layer.given.size(); i += 23)
        layer.given[i] = outliers[i % 4];
      const Exact exact = layer.Plain();
      for (const bool reverse : {false, true}) {
        const PackedCase packed(layer, lengths, reverse);
        EXPECT_TRUE(Near(packed.Run(kernels()), packed.Pack(exact), 2e-6 * Largest(exact)))
            << "cell " << static_cast<int>(cell) << ", " << lengths.size() << " rows";
      }
    }
  }
}

// The many rows make several bands. The threads divide the wide layer's rows, and then share the
// steps of the last few.
TEST_P(RecurrenceTest, GivesPackedRowTheBitsOfPaddedOne) {
  const std::pair<Cell, RecurrenceCase::Sizes> kinds[] = {
      {Cell::kGru, {4, 211, 21}}, {Cell::kLstm, {5, 29, 45}}, {Cell::kLstm, {5, 11, 187}}};
  for (const auto& [cell, sizes] : kinds) {
    RecurrenceCase layer(cell, sizes, kPairedFloat32);
    std::vector<int32_t> lengths(sizes.rows);
    for (int64_t row = 0; row < sizes.rows; ++row) {
      lengths[row] = static_cast<int32_t>((row + row / 3) % (sizes.steps + 1));
      if (row % 4 == 1) layer.first_hidden[row * sizes.width] = kPoisons[row / 4 % 3];
    }
    const PackedCase packed(layer, lengths, /*backwards=*/cell == Cell::kLstm);
    const Values expected = packed.Pack(layer.Run(kernels(), 0, sizes.rows));
    for (const Threads threads : SomeThreads())
      EXPECT_TRUE(SameBits(packed.Run(kernels(), threads), expected))
          << sizes.width << " wide on " << threads.count << " threads";
  }
}

}  // namespace
}  // namespace lengthwise::kernels
