// The kernels' jobs, and the choice of the code that runs them on this processor.
//
// Every result is summed in an order that depends on neither the batch, nor the threads, nor the
// vector width. So a row's answer is the same to the bit in any company. int8 relies on that, since
// rounding to 8 bits would turn a difference in the last place into a whole step.
//
// A kernel trusts its job. Whoever fills one in from a file or a request checks the sizes first.
#ifndef LENGTHWISE_CORE_KERNELS_KERNELS_H_
#define LENGTHWISE_CORE_KERNELS_KERNELS_H_

#include <cstdint>
#include <span>

namespace lengthwise::kernels {

// One float32, two 16-bit numbers or four int8: what one lane of a multiply-add instruction takes.
using Word [[gnu::may_alias]] = uint32_t;

// A line is one word for each of 16 neighbouring outputs. It fills a cache line, an AVX-512
// register and a row of an AMX tile. A panel is those outputs' lines, in order of input.
inline constexpr int64_t kLineWidth = 16;

enum class Precision : uint8_t { kFloat32, kBfloat16, kInt8, kInt16 };

enum class Activation : uint8_t {
  kNone,
  kRelu,
  kRelu6,
  kGelu,
  kGeluTanh,
  kSilu,
  kHardswish,
  kSigmoid,
  kTanh,
};

// The threads that a job may use. They are the caller's, so the kernels link no OpenMP.
struct Threads {
  int count = 1;
  // Calls `work(context, i)` for each i below `count`, and returns when all have. The calls may
  // overlap or follow one another, so none may wait for another. Unused if `count` is 1.
  void (*run)(int count, void (*work)(void* context, int thread), void* context) = nullptr;
};

// A matrix as matrix.h lays it out. The inputs are cut into blocks that fit the cache, and a
// product reads the words once from first to last. Whatever pads an axis is zero.
struct Weights {
  const Word* words;  // [blocks, panels, lines, kLineWidth], where 16 divides `lines`.
  Precision precision;
  int64_t blocks;
  int64_t panels;
  int64_t lines;
  const float* bias;  // [panels * kLineWidth]

  // For int8, and for balanced weights. Input i is taken as x * input_scale[i].
  const float* input_scale;
  // What a weight of 1 is worth, for each output. Balanced weights have that for each block.
  const float* output_scale;

  // For int8.
  const float* input_shift;  // Added to the scaled input.
  const float* output_sum;   // The sum of an output's integer weights.

  // If not null, balanced weights are multiplied in pairs, as tile.h explains. It is laid out like
  // `output_scale`. int16 is always balanced, and float32 is if it has these.
  const Word* pair_sums;
};

// One axis of a convolution.
struct Sweep {
  int64_t size;  // Of the input.
  int64_t taps;
  int64_t stride;
  int64_t padding;  // Before the input. `positions` implies how much there is after it.
  int64_t dilation;
  int64_t positions;  // The size of the output.
};

// Makes each row of a product a patch of images [count, down.size, across.size, pixel_stride].
struct Window {
  Sweep down;
  Sweep across;
  int64_t channels;  // How many to read of each pixel's.
  int64_t pixel_stride;
};

// Layer normalization or, if it does not centre, RMS normalization.
struct Norm {
  const float* weight;  // [width]. May be null.
  const float* bias;    // The same.
  float epsilon;
  bool centres;
};

// output = norm(activation(input x weights + bias + residual))
struct Product {
  const float* input;    // [rows, depth], or the images of `window`.
  const Window* window;  // May be null.
  Weights weights;
  const float* residual;  // Laid out like the output. May be null.
  Activation activation;
  const Norm* norm;  // May be null.
  float* output;     // [rows, width]
  int64_t output_stride;
  int64_t rows;
  int64_t depth;
  int64_t width;
};

inline constexpr int kWinogradPoints = 16;

// output = activation(convolve(input, weights) + bias + residual), for 3 x 3 taps with no stride,
// dilation or groups. An infinity among the inputs may give NaN where its patches would give
// another.
struct Convolution3x3 {
  const float* input;  // The images of `window`.
  Window window;
  int64_t images;
  // Each output's and channel's taps g become the 4 x 4 points G g G', in the order [down, across],
  // where 2 G = [[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]. Each point has a matrix with no
  // bias.
  const Weights* points;
  const float* bias;      // [width]
  const float* residual;  // Laid out like the output. May be null.
  Activation activation;
  float* output;  // [images, down.positions, across.positions, width]
  int64_t width;
};

// [rows, heads, positions, width]. The last axis is contiguous.
template <typename T>
struct Heads {
  T* data;
  int64_t row_stride;
  int64_t head_stride;
  int64_t position_stride;
};

// A number for each head and each distance from a query to a key, which is negative for an earlier
// key. A distance past `reach` counts as that end's.
struct RelativeBias {
  const float* data;  // [heads, 2 * reach + 1]. May be null.
  int64_t head_stride;
  int64_t reach;
};

// A vector for each head and each distance from a cell to another. Output i of the panels is for
// the distance i + 1 - panels * kLineWidth / 2. The first panel has one vector 16 times, which also
// stands for the distances past that end, and so has the last.
struct RelativeVectors {
  const float* data;  // [heads, panels, key_width, kLineWidth]. May be null.
  int64_t head_stride;
  int64_t panels;  // Even, and not 0.
};

// With RelativeVectors, a thread keeps a number for each key and each of so many queries.
inline constexpr int64_t kRelativeQueriesAtOnce = 96;

// output = softmax(scale * query x key + mask) x value. A query that sees no key gets zeros.
struct Attention {
  Heads<const float> query;
  Heads<const float> key;
  Heads<const float> value;
  Heads<const float> mask;  // Its width is the keys. Its data may be null.
  Heads<float> output;
  // If not null, rows lie end to end: row i has the positions from offsets[i] to offsets[i + 1].
  const int32_t* offsets;
  int64_t rows;
  int64_t heads;
  int64_t heads_per_key;  // Neighbouring heads may share their keys and values.
  int64_t queries;        // In the longest row.
  int64_t keys;           // The same.
  int64_t key_width;
  int64_t value_width;
  float scale;
  int64_t before;  // How many keys a query sees before its own position,
  int64_t after;   // and after it.
  // With `offsets`, these take the mask's place. The score of query i and key j then also has
  //   bias[j - i] + query[i] . query_vectors[j - i] + key[j] . key_vectors[i - j]
  RelativeBias bias = {};
  RelativeVectors query_vectors = {};
  RelativeVectors key_vectors = {};
  // Whether both products round to 16-bit integers. A cell that is not finite then gives NaN.
  bool uses_int16 = false;
};

// Each channel by itself, or with the others of a narrow group. With weights it is a convolution:
//   output = activation(the sum over the taps of input * weights + bias + residual)
// Without, it takes the largest of the taps that lie inside the image, and keeps a NaN. That
// then stands for the sum and the bias.
struct Filter {
  const float* input;  // The images of `window`, whose `channels` equal its `pixel_stride`.
  Window window;
  int64_t images;
  const float* weights;   // [down.taps, group, across.taps, channels], or null.
  const float* bias;      // [channels], with `weights`.
  const float* residual;  // Laid out like the output. May be null.
  Activation activation;
  float* output;  // [images, down.positions, across.positions, channels]
  // So many neighbouring outputs read the same inputs, which are those of their own channels. It
  // divides `channels` and kLineWidth.
  int64_t group = 1;
};

// output = norm(input + residual), row by row. It gives the bits that a Product's norm gives.
struct Normalization {
  const float* input;  // [rows, width]
  int64_t input_stride;
  const float* residual;  // [rows, width], contiguous. May be null.
  Norm norm;
  float* output;  // The same. It may be `input`.
  int64_t rows;
  int64_t width;
};

// As PyTorch's LSTM, GRU and RNN define them, with the gates in their order.
enum class Cell : uint8_t { kLstm, kGru, kTanh, kRelu };

// One direction of one recurrent layer. All rows that have not ended step together.
//
// Its cells are [steps, rows], or with `offsets` they are the rows' own, end to end. Cells past the
// last offset are neither read nor written.
struct Recurrence {
  Cell cell;
  const float* given;      // The input's part of the gates: `gates * width` floats for each cell.
  int64_t step_stride;     // From one of a row's cells to the next.
  int64_t row_stride;      // Unused with `offsets`.
  const int32_t* offsets;  // [rows + 1]. May be null.
  const int32_t* order;    // With `offsets`: the rows' numbers, longest first.
  bool reverse;            // Whether each row is taken from its last cell to its first.
  Weights weights;         // From `width` inputs to `gates * width` outputs. Not int8.
  const float* first_hidden;  // [rows, width]
  const float* first_memory;  // The same, for an LSTM.
  float* hidden;              // After each cell: [cells, width]
  float* memory;              // The same, for an LSTM.
  int64_t steps;              // Unused with `offsets`.
  int64_t rows;
  int64_t width;
};

// One build of variant.cc. Those that take threads may throw bad_alloc, and use fewer for a job
// that is too small to share.
struct Kernels {
  const char* isa;
  bool gains_from_int16;  // Over float32.
  void (*multiply)(const Product&, Threads);
  void (*convolve_3x3)(const Convolution3x3&, Threads);
  void (*attend)(const Attention&, Threads);
  void (*filter)(const Filter&, Threads);
  void (*normalize)(const Normalization&, Threads);
  void (*recur)(const Recurrence&, Threads);

  // output[i] = activation(input[i]) * times[i]. `times` may be null, and `output` may be either.
  void (*activate)(Activation, const float* input, const float* times, float* output,
                   int64_t count);

  // A rotary embedding of one head at one position, whose halves are a and b:
  //   output = [a, b] * cosines + [-b, a] * sines
  // All four have `width` floats, which is even. `output` overlaps none of the others.
  void (*rotate)(const float* input, const float* cosines, const float* sines, float* output,
                 int64_t width);
};

// The builds that this processor runs, fastest first.
std::span<const Kernels* const> Runnable();

// The first of them that LENGTHWISE_MAX_CPU_ISA allows. Throws invalid_argument, with the choices,
// if that variable names no build.
const Kernels& Fastest();

// Whether this processor has adders beside its multipliers, and so gains from multiplying in pairs.
// LENGTHWISE_CPU_PAIRING overrules it. Throws invalid_argument if that is neither on nor off.
bool PairsProducts();

}  // namespace lengthwise::kernels

#endif  // LENGTHWISE_CORE_KERNELS_KERNELS_H_
