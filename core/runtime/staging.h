// Memory for a module's inputs that is reused from batch to batch.
#ifndef LENGTHWISE_CORE_RUNTIME_STAGING_H_
#define LENGTHWISE_CORE_RUNTIME_STAGING_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <vector>

namespace lengthwise {

class Staging {
 public:
  // `options` say where the memory is: its device, and whether it is pinned.
  explicit Staging(c10::TensorOptions options) : options_(options) {}

  // A contiguous tensor for `input`, holding whatever was there last. An input keeps one type. When
  // its buffer has to grow, tensors given earlier keep the old one alive.
  at::Tensor Get(size_t input, c10::ScalarType type, c10::IntArrayRef dims) {
    buffers_.resize(std::max(buffers_.size(), input + 1));
    at::Tensor& buffer = buffers_[input];
    const int64_t count = c10::multiply_integers(dims);
    if (!buffer.defined() || buffer.numel() < count) {
      // Doubling keeps the number of allocations, which are slow if pinned, small.
      buffer = at::empty({std::max(count, buffer.defined() ? 2 * buffer.numel() : 0)},
                         options_.dtype(type));
    }
    return buffer.as_strided(dims, c10::contiguous_strides(dims));
  }

 private:
  c10::TensorOptions options_;
  std::vector<at::Tensor> buffers_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_STAGING_H_
