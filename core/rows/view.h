// Borrowed, strided host memory: what rows are made of, with no LibTorch.
#ifndef LENGTHWISE_CORE_ROWS_VIEW_H_
#define LENGTHWISE_CORE_ROWS_VIEW_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/functional/function_ref.h"

#include "core/annotation/dtype.h"
#include "core/annotation/windows.h"
#include "lengthwise/annotation.h"

namespace lengthwise {

template <typename Byte>
struct BasicView {
  // Row-major memory with no holes.
  static BasicView Dense(Byte* data, DType dtype, Dims dims) {
    Dims strides(dims.size());
    int64_t stride = DTypeBytes(dtype);
    for (size_t axis = dims.size(); axis-- > 0;) {
      strides[axis] = std::exchange(stride, stride * dims[axis]);
    }
    return {.data = data, .dtype = dtype, .dims = std::move(dims), .strides = std::move(strides)};
  }

  // One element, seen at every index.
  static BasicView Broadcast(Byte* element, DType dtype, const Dims& dims) {
    return {.data = element, .dtype = dtype, .dims = dims, .strides = Dims(dims.size(), 0)};
  }

  // Keeps `interval` of `axis`.
  void Narrow(size_t axis, Interval interval) {
    data += interval.start * strides[axis];
    dims[axis] = interval.size;
  }

  // Keeps one index of `axis`, and drops the axis.
  void Select(size_t axis, int64_t index) {
    data += index * strides[axis];
    dims.erase(dims.begin() + axis);
    strides.erase(strides.begin() + axis);
  }

  // Of size 1.
  void PrependAxis() {
    dims.insert(dims.begin(), 1);
    strides.insert(strides.begin(), 0);
  }

  int64_t Bytes() const {
    int64_t bytes = DTypeBytes(dtype);
    for (const int64_t size : dims) bytes *= size;
    return bytes;
  }

  // Bytes() if the cells are one row-major block, else -1.
  int64_t DenseBytes() const {
    int64_t bytes = DTypeBytes(dtype);
    for (size_t axis = dims.size(); axis-- > 0; bytes *= dims[axis]) {
      if (strides[axis] != bytes && dims[axis] != 1) return -1;
    }
    return bytes;
  }

  Byte* data = nullptr;  // At any alignment.
  DType dtype = DType::kFloat32;
  Dims dims;
  Dims strides;  // In bytes.
};

using View = BasicView<const std::byte>;
using MutableView = BasicView<std::byte>;

View ViewOf(const HostTensor& tensor);
MutableView MutableViewOf(HostTensor& tensor);

// A zeroed tensor.
HostTensor MakeHostTensor(DType dtype, const Dims& dims);
HostTensor ToHostTensor(const View& view);

// Requires equal types and dims, and no overlap.
void Copy(const View& from, const MutableView& to);
void Zero(const MutableView& view);

// Calls `visit` on each stretch of adjacent elements, in row-major order.
void ForEachStretch(const View& view, absl::FunctionRef<void(std::span<const std::byte>)> visit);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ROWS_VIEW_H_
