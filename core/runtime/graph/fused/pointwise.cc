// The fused operators that go cell by cell. On the CPU each keeps its input's order in memory.
#include <ATen/ExpandUtils.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <initializer_list>

#include "core/runtime/graph/fused/support.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

// One tensor's cells along the innermost axis of an iteration.
template <typename T>
struct Strided {
  T& operator[](int64_t i) const { return first[i * stride]; }

  T* first;
  int64_t stride;
};

struct Line {
  template <typename T = float>
  Strided<T> Of(int tensor) const {
    return {reinterpret_cast<T*>(data[tensor] + outer * strides[tensors + tensor]),
            strides[tensor] / int64_t{sizeof(T)}};
  }

  char** data;
  const int64_t* strides;
  int64_t tensors;
  int64_t outer;
  int64_t size;
};

// Visits the lines of `output` and of `inputs`, which are broadcast to it, on LibTorch's threads.
// Each cell stands for `weight` floats of work.
template <typename Visit>
void ForEachLine(const at::Tensor& output, std::initializer_list<at::Tensor> inputs, int64_t weight,
                 const Visit& visit) {
  at::TensorIteratorConfig config;
  config.check_all_same_dtype(false).resize_outputs(false).set_check_mem_overlap(false);
  config.add_output(output);
  for (const at::Tensor& input : inputs) config.add_const_input(input);
  config.build().for_each(
      [&](char** data, const int64_t* strides, int64_t size, int64_t lines) {
        for (int64_t outer = 0; outer < lines; ++outer)
          visit(Line{data, strides, std::ssize(inputs) + 1, outer, size});
      },
      std::max<int64_t>(at::internal::GRAIN_SIZE / weight, 1));
}

void ActivateLine(kernels::Activation activation, const Line& line, bool has_times) {
  const Strided<float> output = line.Of(0);
  const Strided<float> input = line.Of(1);
  const Strided<float> times = line.Of(2);
  const auto activate = kernels::Fastest().activate;
  if (output.stride == 1 && input.stride == 1 && times.stride == 1)
    return activate(activation, input.first, has_times ? times.first : nullptr, output.first,
                    line.size);
  std::array<float, 256> gathered = {};
  for (int64_t start = 0; start < line.size; start += std::ssize(gathered)) {
    const int64_t count = std::min(std::ssize(gathered), line.size - start);
    for (int64_t i = 0; i < count; ++i) gathered[i] = input[start + i];
    activate(activation, gathered.data(), nullptr, gathered.data(), count);
    for (int64_t i = 0; i < count; ++i)
      output[start + i] = has_times ? gathered[i] * times[start + i] : gathered[i];
  }
}

void MaskLine(const Line& line, float fill) {
  const Strided<float> output = line.Of(0);
  const Strided<float> input = line.Of(1);
  const Strided<uint8_t> keep = line.Of<uint8_t>(2);
  if (output.stride != 1 || input.stride != 1 || keep.stride > 1) {
    for (int64_t i = 0; i < line.size; ++i) output[i] = keep[i] != 0 ? input[i] : fill;
  } else if (keep.stride == 1) {
    std::transform(input.first, input.first + line.size, keep.first, output.first,
                   [fill](float x, uint8_t kept) { return kept != 0 ? x : fill; });
  } else if (keep[0] == 0) {
    std::fill_n(output.first, line.size, fill);
  } else if (output.first != input.first) {
    std::copy_n(input.first, line.size, output.first);
  }
}

// As for a batch with no padding. Only a dense mask is searched.
bool KeepsAll(const at::Tensor& keep, const at::Tensor& x) {
  if (!keep.is_non_overlapping_and_dense() || !at::is_expandable_to(keep.sizes(), x.sizes()))
    return false;
  return keep.numel() == 0 || std::memchr(keep.const_data_ptr(), 0, keep.numel()) == nullptr;
}

at::Tensor Rotate(const at::Tensor& input, const at::Tensor& cosines, const at::Tensor& sines,
                  Workspace& workspace) {
  const int64_t width = input.size(-1);
  // The first float of each head.
  const auto starts = [](const at::Tensor& x) {
    return (x.stride(-1) == 1 ? x : x.contiguous()).select(-1, 0);
  };
  at::Tensor output = workspace.EmptyLike(input);
  if (output.stride(-1) != 1) output = workspace.Empty(input.sizes());
  ForEachLine(starts(output), {starts(input), starts(cosines), starts(sines)}, width,
              [width, rotate = kernels::Fastest().rotate](const Line& line) {
                for (int64_t i = 0; i < line.size; ++i)
                  rotate(&line.Of(1)[i], &line.Of(2)[i], &line.Of(3)[i], &line.Of(0)[i], width);
              });
  return output;
}

}  // namespace

// activation(input) * times, which is a gate.
Step BindActivation(Binder& binder) {
  return [input = binder.Input("input"), times = binder.OptionalInput("times"),
          activation = ActivationOf(binder), uses_kernels = binder.target().uses_kernels,
          result = binder.Result()](Frame& frame) {
    const at::Tensor x = frame.Take(input);
    const at::Tensor factor = frame.Tensor(times);
    const bool gates = factor.defined();
    RequireSizes("times", factor, x.sizes());
    if (!uses_kernels || !IsFloat32(x) || (gates && !IsFloat32(factor)))
      return frame.Set(result,
                       gates ? Activated(x, activation) * factor : Activated(x, activation));
    const at::Tensor output = frame.workspace().Reuse(x);
    ForEachLine(output, {x, gates ? factor : x}, /*weight=*/1,
                [&](const Line& line) { ActivateLine(activation, line, gates); });
    frame.Set(result, output);
  };
}

// `input` where `keep`, which is broadcast to it, and `fill` elsewhere.
Step BindMask(Binder& binder) {
  return [input = binder.Input("input"), keep = binder.Input("keep"), fill = binder.Real("fill"),
          uses_kernels = binder.target().uses_kernels, result = binder.Result()](Frame& frame) {
    const at::Tensor x = frame.Take(input);
    const at::Tensor& kept = frame[keep].toTensor();
    TORCH_CHECK(kept.scalar_type() == c10::kBool, "`keep` must be of the type bool");
    if (!uses_kernels || !IsFloat32(x)) return frame.Set(result, at::where(kept, x, fill));
    if (KeepsAll(kept, x)) return frame.Set(result, x);
    const at::Tensor output = frame.workspace().Reuse(x);
    ForEachLine(output, {x, kept}, /*weight=*/1,
                [&](const Line& line) { MaskLine(line, static_cast<float>(fill)); });
    frame.Set(result, output);
  };
}

// With the halves a and b of the last axis: [a, b] * cosines + [-b, a] * sines.
Step BindRotary(Binder& binder) {
  return [input = binder.Input("input"), cosines = binder.Input("cosines"),
          sines = binder.Input("sines"), uses_kernels = binder.target().uses_kernels,
          result = binder.Result()](Frame& frame) {
    const at::Tensor& x = frame[input].toTensor();
    const at::Tensor& cos = frame[cosines].toTensor();
    const at::Tensor& sin = frame[sines].toTensor();
    const int64_t width = x.size(-1);
    TORCH_CHECK(width > 0 && width % 2 == 0 && cos.size(-1) == width && sin.size(-1) == width,
                "its three tensors must end with one even width");
    if (uses_kernels && IsFloat32(x) && IsFloat32(cos) && IsFloat32(sin))
      return frame.Set(result, Rotate(x, cos, sin, frame.workspace()));
    const at::Tensor turned = at::cat({-x.slice(-1, width / 2), x.slice(-1, 0, width / 2)}, -1);
    frame.Set(result, (x * cos).addcmul(turned, sin));
  };
}

}  // namespace lengthwise::graph
