// What the fused operators share.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_SUPPORT_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_SUPPORT_H_

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>

#include <string_view>

#include "core/kernels/kernels.h"
#include "core/runtime/graph/binder.h"

namespace lengthwise::graph {

// For a size in a graph's file. Three can be multiplied.
inline constexpr int64_t kLargestAttribute = int64_t{1} << 20;

// As many of LibTorch's as the calling thread may use.
kernels::Threads TorchThreads();

// The call's `activation`, if it has one, and its plain definition.
kernels::Activation ActivationOf(Binder& binder);
at::Tensor Activated(const at::Tensor& x, kernels::Activation activation);

inline bool IsFloat32(const at::Tensor& x) { return x.scalar_type() == c10::kFloat; }

inline at::Tensor AsType(at::Tensor x, c10::ScalarType type) {
  return x.scalar_type() == type ? std::move(x) : x.to(type);
}

// Contiguous float32. It stays undefined if it is.
inline at::Tensor Dense(const at::Tensor& x) {
  return x.defined() ? AsType(x, c10::kFloat).contiguous() : x;
}

// Null if it is undefined.
inline const float* FloatsOf(const at::Tensor& x) {
  return x.defined() ? x.const_data_ptr<float>() : nullptr;
}

// Throws if `x` is defined, and has other sizes.
void RequireSizes(std::string_view name, const at::Tensor& x, at::IntArrayRef sizes);

// Throws unless they are int32 [rows + 1], which on the CPU rise from 0 to at most `total`.
void RequireOffsets(const at::Tensor& offsets, int64_t total);

// Layer normalization or RMS normalization, along the last axis.
struct Norm {
  // From the arguments whose names start with `prefix`.
  Norm(Binder& binder, const std::string& prefix, bool centred);

  at::Tensor Plain(const at::Tensor& x) const;
  kernels::Norm ForKernels(int64_t width) const;

  at::Tensor weight;
  at::Tensor bias;
  double epsilon;
  bool centres;
};

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_SUPPORT_H_
