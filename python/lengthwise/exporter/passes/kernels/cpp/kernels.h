// The kernels' jobs, and the choice of the code that runs them on this processor.
//
// Every result is summed in an order that depends on neither the batch, nor the threads, nor the
// vector width. So a row's answer is the same to the bit in any company. int8 relies on that, since
// rounding to 8 bits would turn a difference in the last place into a whole step.
#ifndef LENGTHWISE_KERNELS_KERNELS_H_
#define LENGTHWISE_KERNELS_KERNELS_H_

#include <cstdint>

namespace lengthwise::kernels {

// One float32, two bfloat16 or four int8: what one lane of a multiply-add instruction takes.
using Word [[gnu::may_alias]] = uint32_t;

// A line is one word for each of 16 neighbouring outputs. It fills a cache line, an AVX-512
// register and a row of an AMX tile. A panel is those outputs' lines, in order of input.
inline constexpr int64_t kLineWidth = 16;

enum class Precision : uint8_t { kFloat32, kBfloat16, kInt8 };

// In the order of `Activation` in operators.py.
enum class Activation : uint8_t { kNone, kRelu, kGelu, kGeluTanh, kSilu };

// A matrix as weights.py lays it out. The inputs are cut into blocks that fit the cache, and a
// product reads the words once from first to last. Whatever pads an axis is zero.
struct Weights {
  const Word* words;  // [blocks, panels, lines, kLineWidth], where 16 divides `lines`.
  Precision precision;
  int64_t blocks;
  int64_t panels;
  int64_t lines;
  const float* bias;  // [panels * kLineWidth]

  // For int8. Input i is quantized as x * input_scale[i] + input_shift[i].
  const float* input_scale;
  const float* input_shift;
  const float* output_scale;  // What one step of an output's weights is worth.
  const float* output_sum;    // The sum of an output's integer weights.
};

// One axis of a convolution.
struct Sweep {
  int64_t size;  // Of the input.
  int64_t taps;
  int64_t stride;
  int64_t padding;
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

struct LayerNorm {
  const float* weight;
  const float* bias;
  float epsilon;
};

// output = norm(activation(input x weights + bias + residual))
struct Product {
  const float* input;    // [rows, depth], or the images of `window`.
  const Window* window;  // May be null.
  Weights weights;
  const float* residual;  // Laid out like the output. May be null.
  Activation activation;
  const LayerNorm* norm;  // May be null.
  float* output;          // [rows, width]
  int64_t output_stride;
  int64_t rows;
  int64_t depth;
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
};

// One build of variant.cc. Both functions use the caller's OpenMP threads, and may throw bad_alloc.
struct Kernels {
  const char* isa;
  void (*multiply)(const Product&);
  void (*attend)(const Attention&);
};

// The fastest build that this processor runs, and that LENGTHWISE_MAX_CPU_ISA allows. Throws if
// that variable names none.
const Kernels& Fastest();

}  // namespace lengthwise::kernels

#endif  // LENGTHWISE_KERNELS_KERNELS_H_
