#include "core/rows/view.h"

#include <algorithm>
#include <cstring>
#include <string>

namespace lengthwise {
namespace {

// Walks two views of the same dims, a stretch of adjacent bytes at a time.
class Walk {
 public:
  Walk(DType dtype, const Dims& dims, const Dims& first, const Dims& second)
      : dims_(dims), first_(first), second_(second), rank_(dims.size()), bytes_(DTypeBytes(dtype)) {
    while (rank_ > 0 &&
           (dims[rank_ - 1] == 1 || (first[rank_ - 1] == bytes_ && second[rank_ - 1] == bytes_))) {
      bytes_ *= dims[--rank_];
    }
  }

  int64_t stretch_bytes() const { return bytes_; }

  // Calls `visit(first_offset, second_offset)` for each stretch.
  template <typename Visitor>
  void ForEach(const Visitor& visit) const {
    if (bytes_ == 0) return;
    if (rank_ == 0) return visit(0, 0);
    Descend(0, 0, 0, visit);
  }

 private:
  template <typename Visitor>
  void Descend(size_t axis, int64_t first, int64_t second, const Visitor& visit) const {
    const int64_t size = dims_[axis];
    const int64_t first_step = first_[axis];
    const int64_t second_step = second_[axis];
    if (axis + 1 == rank_) {
      for (int64_t i = 0; i < size; ++i) visit(first + i * first_step, second + i * second_step);
      return;
    }
    for (int64_t i = 0; i < size; ++i) {
      Descend(axis + 1, first + i * first_step, second + i * second_step, visit);
    }
  }

  const Dims& dims_;
  const Dims& first_;
  const Dims& second_;
  size_t rank_;
  int64_t bytes_;
};

// A size known to the compiler turns memcpy into one move.
template <int kBytes>
void CopyElements(const Walk& walk, const std::byte* from, std::byte* to) {
  walk.ForEach([=](int64_t read, int64_t write) { std::memcpy(to + write, from + read, kBytes); });
}

}  // namespace

View ViewOf(const HostTensor& tensor) {
  return View::Dense(reinterpret_cast<const std::byte*>(tensor.bytes.data()), tensor.dtype,
                     tensor.dims);
}

MutableView MutableViewOf(HostTensor& tensor) {
  return MutableView::Dense(reinterpret_cast<std::byte*>(tensor.bytes.data()), tensor.dtype,
                            tensor.dims);
}

HostTensor MakeHostTensor(DType dtype, const Dims& dims) {
  const int64_t bytes = View::Broadcast(nullptr, dtype, dims).Bytes();
  return {.dtype = dtype, .dims = dims, .bytes = std::string(bytes, '\0')};
}

HostTensor ToHostTensor(const View& view) {
  if (const int64_t bytes = view.DenseBytes(); bytes > 0) {
    return {.dtype = view.dtype,
            .dims = view.dims,
            .bytes = std::string(reinterpret_cast<const char*>(view.data), bytes)};
  }
  HostTensor tensor = MakeHostTensor(view.dtype, view.dims);
  Copy(view, MutableViewOf(tensor));
  return tensor;
}

void Copy(const View& from, const MutableView& to) {
  const Walk walk(from.dtype, from.dims, from.strides, to.strides);
  const int64_t bytes = walk.stretch_bytes();
  switch (bytes) {
    case 1:
      return CopyElements<1>(walk, from.data, to.data);
    case 2:
      return CopyElements<2>(walk, from.data, to.data);
    case 4:
      return CopyElements<4>(walk, from.data, to.data);
    case 8:
      return CopyElements<8>(walk, from.data, to.data);
    default:
      walk.ForEach([&](int64_t read, int64_t write) {
        std::memcpy(to.data + write, from.data + read, bytes);
      });
  }
}

void Zero(const MutableView& view) {
  const Walk walk(view.dtype, view.dims, view.strides, view.strides);
  walk.ForEach([&](int64_t at, int64_t) { std::memset(view.data + at, 0, walk.stretch_bytes()); });
}

void ForEachStretch(const View& view, absl::FunctionRef<void(std::span<const std::byte>)> visit) {
  const Walk walk(view.dtype, view.dims, view.strides, view.strides);
  walk.ForEach([&](int64_t at, int64_t) {
    visit({view.data + at, static_cast<size_t>(walk.stretch_bytes())});
  });
}

}  // namespace lengthwise
