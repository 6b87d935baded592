// Tensors through LibTorch's stable C interface, which is all that a package may rely on.
#ifndef LENGTHWISE_KERNELS_TENSOR_H_
#define LENGTHWISE_KERNELS_TENSOR_H_

#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <stdexcept>
#include <vector>

namespace lengthwise::kernels {

inline void Check(AOTITorchError error) {
  if (error != AOTI_TORCH_SUCCESS) throw std::runtime_error("LibTorch refused a kernel's call");
}

// Borrows a tensor.
struct Tensor {
  explicit Tensor(AtenTensorHandle tensor) {
    int64_t rank = 0;
    int64_t* size_list = nullptr;
    int64_t* stride_list = nullptr;
    Check(aoti_torch_get_dim(tensor, &rank));
    Check(aoti_torch_get_sizes(tensor, &size_list));
    Check(aoti_torch_get_strides(tensor, &stride_list));
    Check(aoti_torch_get_dtype(tensor, &dtype));
    Check(aoti_torch_get_data_ptr(tensor, &address));
    sizes = {size_list, size_list + rank};
    strides = {stride_list, stride_list + rank};
  }

  template <typename T = float>
  T* data() const {
    return static_cast<T*>(address);
  }

  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;
  int32_t dtype = 0;
  void* address = nullptr;
};

struct DeleteTensor {
  void operator()(AtenTensorHandle tensor) const { aoti_torch_delete_tensor_object(tensor); }
};
using OwnedTensor = std::unique_ptr<AtenTensorOpaque, DeleteTensor>;

// Contiguous float32.
inline OwnedTensor Empty(std::span<const int64_t> sizes) {
  std::vector<int64_t> strides(sizes.size(), 1);
  for (size_t axis = sizes.size() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * sizes[axis];
  AtenTensorHandle tensor = nullptr;
  if (aoti_torch_empty_strided(static_cast<int64_t>(sizes.size()), sizes.data(), strides.data(),
                               aoti_torch_dtype_float32(), aoti_torch_device_type_cpu(), 0,
                               &tensor) != AOTI_TORCH_SUCCESS) {
    throw std::bad_alloc();
  }
  return OwnedTensor(tensor);
}

}  // namespace lengthwise::kernels

#endif  // LENGTHWISE_KERNELS_TENSOR_H_
