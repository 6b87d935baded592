// Short ways to write signatures and tensors.
#ifndef LENGTHWISE_TESTS_CORE_FIXTURES_H_
#define LENGTHWISE_TESTS_CORE_FIXTURES_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/log/absl_check.h"

#include "core/annotation/signature.h"
#include "core/rows/view.h"
#include "tests/support.h"

namespace lengthwise {

// The value of a result that the test takes for granted.
template <typename T>
T Must(absl::StatusOr<T> result) {
  ABSL_CHECK_OK(result.status());
  return *std::move(result);
}

inline TensorSpec Floats(std::string name, std::string shape) {
  return {.name = std::move(name), .shape = std::move(shape)};
}

inline TensorSpec Derived(std::string name, Derive derive, std::string shape = "") {
  return {
      .name = std::move(name), .dtype = DType::kInt64, .shape = std::move(shape), .derive = derive};
}

inline HostTensor Tensor(const Dims& dims, const std::vector<double>& values,
                         DType dtype = DType::kFloat32) {
  HostTensor tensor = MakeHostTensor(dtype, dims);
  ABSL_CHECK_EQ(*CountElements(dims), std::ssize(values));
  for (size_t i = 0; i < values.size(); ++i)
    Store(dtype, values[i], MutableViewOf(tensor).data + i * DTypeBytes(dtype));
  return tensor;
}

inline std::vector<double> Values(const View& view) {
  const HostTensor dense = ToHostTensor(view);
  std::vector<double> values;
  for (size_t at = 0; at < dense.bytes.size(); at += DTypeBytes(view.dtype)) {
    values.push_back(static_cast<double>(Load(view.dtype, ViewOf(dense).data + at)));
  }
  return values;
}

inline std::vector<double> Values(const HostTensor& tensor) { return Values(ViewOf(tensor)); }

// first, first + 1, ...
inline std::vector<double> Counting(int64_t count, double first = 1) {
  std::vector<double> values(count);
  for (double& value : values) value = first++;
  return values;
}

}  // namespace lengthwise

#endif  // LENGTHWISE_TESTS_CORE_FIXTURES_H_
