#include "entry_points.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <span>
#include <stdexcept>
#include <vector>

#include "kernels.h"
#include "tensor.h"

namespace lengthwise::kernels {
namespace {

// The arguments that linear layers and convolutions share.
struct Layer {
  AtenTensorHandle words;
  AtenTensorHandle per_output;
  AtenTensorHandle* per_input;
  int64_t width;
  AtenTensorHandle* residual;
  int64_t activation;
};

Precision PrecisionOf(const Tensor& words) {
  if (words.dtype == aoti_torch_dtype_int8()) return Precision::kInt8;
  return words.dtype == aoti_torch_dtype_bfloat16() ? Precision::kBfloat16 : Precision::kFloat32;
}

Weights WeightsOf(const Layer& layer, int64_t group) {
  const Tensor words(layer.words);
  const Tensor outputs(layer.per_output);
  Weights weights = {.precision = PrecisionOf(words),
                     .blocks = words.sizes[1],
                     .panels = words.sizes[2],
                     .lines = words.sizes[3]};
  weights.words =
      words.data<Word>() + group * weights.blocks * weights.panels * weights.lines * kLineWidth;
  weights.bias = outputs.data() + group * outputs.sizes[1] * outputs.sizes[2];
  if (layer.per_input == nullptr) return weights;
  const Tensor inputs(*layer.per_input);
  weights.output_scale = weights.bias + outputs.sizes[2];
  weights.output_sum = weights.output_scale + outputs.sizes[2];
  weights.input_scale = inputs.data() + group * inputs.sizes[1] * inputs.sizes[2];
  weights.input_shift = weights.input_scale + inputs.sizes[2];
  return weights;
}

// Completes `job`, which has its input, and runs it for each group. `sizes` are the output's, but
// for the last.
AtenTensorHandle Apply(const Layer& layer, Product job, std::vector<int64_t> sizes) {
  const int64_t groups = Tensor(layer.words).sizes[0];
  job.rows = std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
  job.width = layer.width / groups;
  job.output_stride = layer.width;
  job.activation = static_cast<Activation>(layer.activation);
  sizes.push_back(layer.width);
  OwnedTensor output = Empty(sizes);
  for (int64_t group = 0; group < groups; ++group) {
    job.weights = WeightsOf(layer, group);
    job.output = Tensor(output.get()).data() + group * job.width;
    if (layer.residual) job.residual = Tensor(*layer.residual).data() + group * job.width;
    Fastest().multiply(job);
    if (job.window) job.input += job.window->channels;
  }
  return output.release();
}

// `numbers` are the taps, stride, padding and dilation.
Sweep SweepOf(int64_t size, const int64_t* numbers) {
  Sweep sweep = {size, numbers[0], numbers[1], numbers[2], numbers[3]};
  const int64_t room = size + 2 * sweep.padding - sweep.dilation * (sweep.taps - 1) - 1;
  if (room < 0) throw std::invalid_argument("an input is smaller than a convolution's kernel");
  sweep.positions = room / sweep.stride + 1;
  return sweep;
}

// Attention's operands come in whatever layout they have, which saves copying them out of one
// product's output. `copies` keeps those whose last axis was not contiguous.
Heads<const float> HeadsOf(AtenTensorHandle handle, std::vector<OwnedTensor>& copies) {
  Tensor tensor(handle);
  if (tensor.sizes[3] > 1 && tensor.strides[3] != 1) {
    copies.push_back(Empty(tensor.sizes));
    Check(aoti_torch_copy_(copies.back().get(), handle, /*non_blocking=*/0));
    tensor = Tensor(copies.back().get());
  }
  const auto stride = [&](int axis) { return tensor.sizes[axis] == 1 ? 0 : tensor.strides[axis]; };
  return {tensor.data(), stride(0), stride(1), stride(2)};
}

// Makes `job`, which has one row, into the rows that lie end to end in it.
void Pack(Attention& job, const Tensor& offsets) {
  const int64_t total = job.queries;
  job.offsets = offsets.data<int32_t>();
  job.rows = offsets.sizes[0] - 1;
  const int64_t used = job.offsets[job.rows];
  if (job.offsets[0] != 0 || used > total ||
      !std::is_sorted(job.offsets, job.offsets + job.rows + 1)) {
    throw std::invalid_argument("offsets must rise from 0 to at most the total length");
  }
  job.keys = 0;
  for (int64_t row = 0; row < job.rows; ++row)
    job.keys = std::max<int64_t>(job.keys, job.offsets[row + 1] - job.offsets[row]);
  job.queries = job.keys;
  const int64_t stride = job.output.position_stride;
  std::fill(job.output.data + used * stride, job.output.data + total * stride, 0.0F);
}

}  // namespace

// For library.py. All else is hidden, so that packages of different versions share nothing.
#pragma GCC visibility push(default)

extern "C" AOTITorchError aoti_torch_cpu_lengthwise_linear(
    AtenTensorHandle features, AtenTensorHandle words, AtenTensorHandle per_output,
    AtenTensorHandle* per_input, int64_t width, AtenTensorHandle* residual, int64_t activation,
    AtenTensorHandle* norm, double epsilon, AtenTensorHandle* result) {
  const Tensor input(features);
  const float* const affine = norm ? Tensor(*norm).data() : nullptr;
  const LayerNorm layer_norm = {affine, norm ? affine + width : nullptr,
                                static_cast<float>(epsilon)};
  *result = Apply(
      {words, per_output, per_input, width, residual, activation},
      {.input = input.data(), .norm = norm ? &layer_norm : nullptr, .depth = input.sizes.back()},
      {input.sizes.begin(), input.sizes.end() - 1});
  return AOTI_TORCH_SUCCESS;
}

extern "C" AOTITorchError aoti_torch_cpu_lengthwise_convolution(
    AtenTensorHandle images, AtenTensorHandle words, AtenTensorHandle per_output,
    AtenTensorHandle* per_input, int64_t width, AtenTensorHandle* residual, int64_t activation,
    const int64_t* window, int64_t window_size, AtenTensorHandle* result) {
  const Tensor input(images);
  const Window patches = {.down = SweepOf(input.sizes[1], window),
                          .across = SweepOf(input.sizes[2], window + window_size / 2),
                          .channels = input.sizes[3] / Tensor(words).sizes[0],
                          .pixel_stride = input.sizes[3]};
  const auto is_plain = [](const Sweep& sweep) {
    return sweep.taps == 1 && sweep.stride == 1 && sweep.padding == 0;
  };
  const bool is_linear = is_plain(patches.down) && is_plain(patches.across) &&
                         patches.channels == patches.pixel_stride;
  *result = Apply({words, per_output, per_input, width, residual, activation},
                  {.input = input.data(),
                   .window = is_linear ? nullptr : &patches,
                   .depth = patches.down.taps * patches.across.taps * patches.channels},
                  {input.sizes[0], patches.down.positions, patches.across.positions});
  return AOTI_TORCH_SUCCESS;
}

extern "C" AOTITorchError aoti_torch_cpu_lengthwise_attention(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, AtenTensorHandle* mask,
    AtenTensorHandle* offsets, int64_t before, int64_t after, double scale,
    AtenTensorHandle* result) {
  const std::span<const int64_t> queries = Tensor(query).sizes;
  const std::span<const int64_t> values = Tensor(value).sizes;
  const int64_t heads = queries[1];
  const int64_t width = values[3];
  OwnedTensor output = Empty(std::array{queries[0], queries[2], heads, width});
  std::vector<OwnedTensor> copies;
  Attention job = {
      .query = HeadsOf(query, copies),
      .key = HeadsOf(key, copies),
      .value = HeadsOf(value, copies),
      .mask = mask ? HeadsOf(*mask, copies) : Heads<const float>{},
      .output = {Tensor(output.get()).data(), queries[2] * heads * width, width, heads * width},
      .rows = queries[0],
      .heads = heads,
      .heads_per_key = heads / values[1],
      .queries = queries[2],
      .keys = values[2],
      .key_width = queries[3],
      .value_width = width,
      .scale = static_cast<float>(scale),
      .before = before < 0 ? values[2] + queries[2] : before,
      .after = after < 0 ? values[2] + queries[2] : after};
  if (offsets) Pack(job, Tensor(*offsets));
  Fastest().attend(job);
  *result = output.release();
  return AOTI_TORCH_SUCCESS;
}

extern "C" const char* lengthwise_kernels_isa() { return Fastest().isa; }

#pragma GCC visibility pop

}  // namespace lengthwise::kernels
