// What a package calls for each operator in operators.py. AOTInductor fixes the names and the
// argument types, and passes contiguous tensors because the operators' tags ask for them.

namespace lengthwise::kernels {

template <typename T>
static T* Data(AtenTensorHandle tensor) {
  void* data = nullptr;
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_data_ptr(tensor, &data));
  return static_cast<T*>(data);
}

static std::vector<int64_t> Sizes(AtenTensorHandle tensor) {
  int64_t rank = 0;
  int64_t* sizes = nullptr;
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_dim(tensor, &rank));
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_get_sizes(tensor, &sizes));
  return {sizes, sizes + rank};
}

static torch::aot_inductor::RAIIAtenTensorHandle Empty(const std::vector<int64_t>& sizes) {
  std::vector<int64_t> strides(sizes.size(), 1);
  for (size_t axis = sizes.size() - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * sizes[axis];
  }
  AtenTensorHandle tensor = nullptr;
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(sizes.size(), sizes.data(), strides.data(),
                                                       aoti_torch_dtype_float32(),
                                                       aoti_torch_device_type_cpu(), 0, &tensor));
  return tensor;
}

}  // namespace lengthwise::kernels

[[maybe_unused]] static AOTITorchError aoti_torch_cpu_panel_linear(AtenTensorHandle input,
                                                                   AtenTensorHandle panels,
                                                                   AtenTensorHandle* bias,
                                                                   int32_t gelu,
                                                                   AtenTensorHandle* result) {
  using namespace lengthwise::kernels;
  std::vector<int64_t> sizes = Sizes(input);
  int64_t rows = 1;
  for (size_t axis = 0; axis + 1 < sizes.size(); ++axis) rows *= sizes[axis];
  const int64_t depth = sizes.back();
  sizes.back() = Sizes(panels).front();
  auto output = Empty(sizes);
  Run(Linear{Data<float>(input), Data<Line>(panels), bias ? Data<Line>(*bias) : nullptr,
             Data<float>(output), rows, depth, sizes.back(), gelu != 0});
  *result = output.release();
  return AOTI_TORCH_SUCCESS;
}

[[maybe_unused]] static AOTITorchError aoti_torch_cpu_packed_attention(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, AtenTensorHandle offsets,
    double scale, AtenTensorHandle* result) {
  using namespace lengthwise::kernels;
  const std::vector<int64_t> sizes = Sizes(query);
  const int64_t rows = Sizes(offsets).front() - 1;
  const int32_t* const edges = Data<int32_t>(offsets);
  if (edges[0] != 0 || edges[rows] > sizes[0] || !std::is_sorted(edges, edges + rows + 1)) {
    throw std::runtime_error("offsets must rise from 0 to at most the total length");
  }
  auto output = Empty(sizes);
  float* const cells = Data<float>(output);
  Run(Attention{Data<float>(query), Data<float>(key), Data<float>(value), edges, cells, rows,
                sizes[1], sizes[2], static_cast<float>(scale)});
  const int64_t stride = sizes[1] * sizes[2];
  std::fill(cells + edges[rows] * stride, cells + sizes[0] * stride, 0.0F);
  *result = output.release();
  return AOTI_TORCH_SUCCESS;
}
