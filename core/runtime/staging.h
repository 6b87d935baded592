// Memory for a module's inputs or outputs that is reused from batch to batch.
#ifndef LENGTHWISE_CORE_RUNTIME_STAGING_H_
#define LENGTHWISE_CORE_RUNTIME_STAGING_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

namespace lengthwise {

class Staging {
 public:
  // Makes a vector of `count` elements.
  using Allocate = std::function<at::Tensor(int64_t count, c10::ScalarType type)>;

  // In the host's ordinary memory.
  Staging()
      : Staging([](int64_t count, c10::ScalarType type) { return at::empty({count}, type); }) {}

  explicit Staging(Allocate allocate) : allocate_(std::move(allocate)) {}

  // A contiguous tensor at `index`, holding whatever was there last. When its buffer has to be
  // replaced, tensors given earlier keep the old one alive.
  at::Tensor Get(size_t index, c10::ScalarType type, c10::IntArrayRef dims) {
    buffers_.resize(std::max(buffers_.size(), index + 1));
    at::Tensor& buffer = buffers_[index];
    const int64_t count = c10::multiply_integers(dims);
    const int64_t room = buffer.defined() && buffer.scalar_type() == type ? buffer.numel() : -1;
    if (room < count) {
      buffer.reset();
      // Doubling keeps the number of allocations, which are slow if pinned, small.
      buffer = allocate_(std::max(count, 2 * room), type);
    }
    return buffer.as_strided(dims, c10::contiguous_strides(dims));
  }

  void Clear() { buffers_.clear(); }

 private:
  Allocate allocate_;
  std::vector<at::Tensor> buffers_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_STAGING_H_
