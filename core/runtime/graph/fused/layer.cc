#include "core/runtime/graph/fused/layer.h"

#include <vector>

#include "core/runtime/graph/fused/support.h"

namespace lengthwise::graph {
namespace {

using kernels::Precision;

// What an int8 weight of `shape` comes with.
struct Scales {
  Scales(Binder& binder, std::vector<int64_t> shape, int64_t groups) {
    const auto read = [&](std::string_view name, at::IntArrayRef sizes) {
      const at::Tensor stored = binder.target().weights.Stored(binder.NameOfWeight(name));
      RequireSizes(name, stored, sizes);
      return Dense(stored);
    };
    output = read("weight_scale", {shape.front()});
    shape.front() = groups;
    input = read("input_scale", shape);
    shift = read("input_shift", shape);
  }

  at::Tensor output;  // [groups * outputs]
  at::Tensor input;   // The weight's shape, with the groups for its first axis.
  at::Tensor shift;   // The same.
};

// [groups, vectors, size], from vectors of [groups, up to size]. An undefined one is zeros.
at::Tensor Padded(const std::vector<at::Tensor>& vectors, int64_t groups, int64_t size,
                  WeightArena& arena) {
  const int64_t count = std::ssize(vectors);
  const at::Tensor rows = arena.Allocate(groups * count * size).zero_().view({groups, count, size});
  for (int64_t i = 0; i < count; ++i) {
    if (!vectors[i].defined()) continue;
    const at::Tensor vector = vectors[i].reshape({groups, -1});
    rows.select(1, i).slice(1, 0, vector.size(1)).copy_(vector);
  }
  return rows;
}

}  // namespace

KernelLayer::KernelLayer(Binder& binder, std::optional<int64_t> groups)
    : matrices_(Matrices::Of(binder.target(), binder.NameOfWeight("weight"), groups)) {
  const auto& [shape, count, layout, memory, sums, balanced] = *matrices_;
  WeightArena& arena = binder.target().weights.arena();
  const at::Tensor bias = binder.OptionalWeight("bias");
  RequireSizes("bias", bias, at::IntArrayRef(shape).slice(0, groups ? 1 : 2));
  if (layout.precision != Precision::kInt8) {
    per_output_ = Padded({bias}, count, layout.padded_outputs(), arena);
    return;
  }
  TORCH_CHECK(groups, "experts cannot be in int8");
  const Scales scales(binder, shape, count);
  per_output_ = Padded({bias, scales.output, sums}, count, layout.padded_outputs(), arena);
  per_input_ = Padded({InKernelOrder(scales.input), InKernelOrder(scales.shift)}, count,
                      layout.padded_inputs(), arena);
}

kernels::Weights KernelLayer::ForGroup(int64_t group) const {
  const kernels::MatrixLayout& layout = matrices_->layout;
  kernels::Weights weights = matrices_->ForGroup(group);
  weights.bias = FloatsOf(per_output_) + group * per_output_.stride(0);
  if (!per_input_.defined()) return weights;
  weights.output_scale = weights.bias + layout.padded_outputs();
  weights.output_sum = weights.output_scale + layout.padded_outputs();
  weights.input_scale = FloatsOf(per_input_) + group * per_input_.stride(0);
  weights.input_shift = weights.input_scale + layout.padded_inputs();
  return weights;
}

PlainLayer::PlainLayer(Binder& binder, int64_t groups) : bias(binder.OptionalWeight("bias")) {
  const Target& target = binder.target();
  const std::string name = binder.NameOfWeight("weight");
  if (binder.Find("weight_scale") == nullptr) {
    weight = target.weights.Plain(name, target.widens);
    return;
  }
  const at::Tensor stored = target.weights.Stored(name);
  TORCH_CHECK(stored.dim() >= 2, "`weight` cannot have the shape ", stored.sizes());
  const Scales scales(binder, stored.sizes().vec(), groups);
  const at::Tensor scaled =
      (stored.flatten(1) * scales.output.unsqueeze(1)).unflatten(0, {groups, -1});
  const at::Tensor shifted =
      (scaled * scales.shift.reshape({groups, 1, -1})).sum(2).flatten().to(target.device);
  weight =
      (scaled * scales.input.reshape({groups, 1, -1})).reshape(stored.sizes()).to(target.device);
  bias = bias.defined() ? bias + shifted : shifted;
}

}  // namespace lengthwise::graph
