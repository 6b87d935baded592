#include "core/runtime/graph/fused/support.h"

#include <ATen/Parallel.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/hardswish.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/silu.h>
#include <torch/csrc/stable/c/shim.h>

#include <algorithm>
#include <array>

namespace lengthwise::graph {
namespace {

// at::parallel_for is inline, and would tie this build to one OpenMP. This is LibTorch's own copy.
void RunOnTorchThreads(int count, void (*work)(void*, int), void* context) {
  struct Job {
    void (*work)(void*, int);
    void* context;
  } job = {work, context};
  const auto run = [](int64_t begin, int64_t end, void* given) {
    const Job& own = *static_cast<Job*>(given);
    for (int64_t thread = begin; thread < end; ++thread)
      own.work(own.context, static_cast<int>(thread));
  };
  TORCH_CHECK(torch_parallel_for(0, count, /*grain_size=*/1, run, &job) == AOTI_TORCH_SUCCESS,
              "LibTorch could not start its threads");
}

}  // namespace

kernels::Threads TorchThreads() {
  return {.count = at::get_num_threads(), .run = RunOnTorchThreads};
}

kernels::Activation ActivationOf(Binder& binder) {
  // In the order of the enum.
  constexpr auto kNames = std::to_array<std::string_view>(
      {"none", "relu", "relu6", "gelu", "gelu_tanh", "silu", "hardswish", "sigmoid", "tanh"});
  return static_cast<kernels::Activation>(binder.Choice("activation", kNames));
}

at::Tensor Activated(const at::Tensor& x, kernels::Activation activation) {
  using enum kernels::Activation;
  switch (activation) {
    case kRelu:
      return x.relu();
    case kRelu6:
      return x.clamp(0, 6);
    case kGelu:
      return at::gelu(x);
    case kGeluTanh:
      return at::gelu(x, "tanh");
    case kSilu:
      return at::silu(x);
    case kHardswish:
      return at::hardswish(x);
    case kSigmoid:
      return x.sigmoid();
    case kTanh:
      return x.tanh();
    case kNone:
      break;
  }
  return x;
}

void RequireSizes(std::string_view name, const at::Tensor& x, at::IntArrayRef sizes) {
  TORCH_CHECK(!x.defined() || x.sizes() == sizes, "`", name, "` must have the shape ", sizes,
              ", got ", x.sizes());
}

void RequireOffsets(const at::Tensor& offsets, int64_t total) {
  TORCH_CHECK(offsets.scalar_type() == c10::kInt && offsets.dim() == 1 && offsets.numel() > 0 &&
                  offsets.is_contiguous(),
              "`offsets` must be a vector of int32");
  if (!offsets.is_cpu()) return;
  const std::span all(offsets.const_data_ptr<int32_t>(), offsets.numel());
  TORCH_CHECK(all.front() == 0 && all.back() <= total && std::ranges::is_sorted(all),
              "offsets must rise from 0 to at most the total length");
}

Norm::Norm(Binder& binder, const std::string& prefix, bool centred)
    : weight(binder.OptionalWeight(prefix + "weight")),
      bias(binder.OptionalWeight(prefix + "bias")),
      epsilon(binder.Real(prefix + "epsilon")),
      centres(centred) {
  if (!binder.target().uses_kernels) return;
  weight = Dense(weight);
  bias = Dense(bias);
}

at::Tensor Norm::Plain(const at::Tensor& x) const {
  const auto alike = [&](const at::Tensor& own) {
    return own.defined() ? std::optional(AsType(own, x.scalar_type())) : std::nullopt;
  };
  if (centres) return at::layer_norm(x, {x.size(-1)}, alike(weight), alike(bias), epsilon);
  const at::Tensor scaled = at::rms_norm(x, {x.size(-1)}, alike(weight), epsilon);
  return bias.defined() ? scaled + AsType(bias, x.scalar_type()) : scaled;
}

kernels::Norm Norm::ForKernels(int64_t width) const {
  RequireSizes("weight", weight, {width});
  RequireSizes("bias", bias, {width});
  return {FloatsOf(weight), FloatsOf(bias), static_cast<float>(epsilon), centres};
}

}  // namespace lengthwise::graph
