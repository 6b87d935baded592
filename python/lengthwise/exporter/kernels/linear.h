// A linear layer whose weights were laid out for the register tile at export. A BLAS library makes
// that copy on every call, which for a short batch costs as much as the arithmetic.

namespace lengthwise::kernels {

// output [rows, width] = input [rows, depth] x weights + bias, then the exact GELU if asked.
struct Linear {
  const float* input;
  const Line* panels;  // [width / kLineWidth, depth]
  const Line* bias;    // May be null.
  float* output;
  int64_t rows;
  int64_t depth;
  int64_t width;
  bool gelu;
};

// x * Phi(x), with erfc from Abramowitz and Stegun 7.1.26, whose error is below 1.5e-7.
[[gnu::always_inline]] inline Vec Gelu(Vec x) {
  const Vec t = 1.0F / (1.0F + Max(x, -x) * (0.3275911F * 0.70710678F));
  Vec series = t * 1.061405429F - 1.453152027F;
  series = series * t + 1.421413741F;
  series = series * t - 0.284496736F;
  series = series * t + 0.254829592F;
  const Vec tail = 0.5F * series * t * Exp2(x * x * (-0.5F * kLog2E));
  return x * (x > 0.0F ? 1.0F - tail : tail);
}

template <int kRows, bool kPrefetch = false>
[[gnu::always_inline]] inline void LinearTile(const Linear& job, int64_t first, int64_t panel) {
  Line sums[kRows] = {};
  Accumulate<kRows, kPrefetch>({job.input + first * job.depth, job.depth, 1},
                               job.panels + panel * job.depth, job.depth, sums);
  // The bias comes last. Were a large one first, every step of the sum would round at its size.
  const Line bias = job.bias ? job.bias[panel] : Line{};
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    Line& line = reinterpret_cast<Line*>(job.output + (first + row) * job.width)[panel];
    const Vec low = sums[row].low + bias.low;
    const Vec high = sums[row].high + bias.high;
    line.low = job.gelu ? Gelu(low) : low;
    line.high = job.gelu ? Gelu(high) : high;
  }
}

// Twelve sums, two weights and a factor fill AVX2's sixteen registers.
constexpr int kLinearRows = 6;

static void LinearPanel(const Linear job, int64_t row, int64_t end, int64_t panel) {
  if (row + kLinearRows <= end) {
    LinearTile<kLinearRows, /*kPrefetch=*/true>(job, row, panel);
    row += kLinearRows;
  }
  for (; row + kLinearRows <= end; row += kLinearRows) LinearTile<kLinearRows>(job, row, panel);
  if (end - row == 5) LinearTile<5>(job, row, panel);
  if (end - row == 4) LinearTile<4>(job, row, panel);
  if (end - row == 3) LinearTile<3>(job, row, panel);
  if (end - row == 2) LinearTile<2>(job, row, panel);
  if (end - row == 1) LinearTile<1>(job, row, panel);
}

static void Run(const Linear& job) {
  // A block of the input stays in the second-level cache while every panel passes over it.
  constexpr int64_t kBlockFloats = 64 * 1024;
  constexpr int64_t kFewestBlockRows = 48;
  const int64_t most = std::max(kFewestBlockRows, kBlockFloats / job.depth);
  const int64_t blocks = std::max<int64_t>(1, (job.rows + most - 1) / most);
  const int64_t block_rows = RoundUp((job.rows + blocks - 1) / blocks, kLinearRows);
  const int64_t panels = job.width / kLineWidth;
#pragma omp parallel for schedule(guided)
  for (int64_t task = 0; task < blocks * panels; ++task) {
    const int64_t first = task / panels * block_rows;
    LinearPanel(job, first, std::min(job.rows, first + block_rows), task % panels);
  }
}

}  // namespace lengthwise::kernels
