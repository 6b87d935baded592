// Argument checks that the operations share. Each throws c10::ValueError, starting with `op`.
#ifndef LENGTHWISE_CORE_OPS_CHECKS_H_
#define LENGTHWISE_CORE_OPS_CHECKS_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "ATen/core/Tensor.h"

// Checks a c10::SymBool. While a model is exported, the condition becomes a requirement on its
// input sizes and leaves them dynamic.
#define LENGTHWISE_CHECK_SIZES(condition, ...) \
  TORCH_CHECK_VALUE((condition).expect_true(__FILE__, __LINE__), __VA_ARGS__)

namespace lengthwise::ops {

// False for the stand-ins that torch.export and torch.compile trace with.
bool HasValues(const at::Tensor& tensor);

void CheckIntegers(std::string_view op, std::string_view name, const at::Tensor& tensor);

// The values of a one-axis integer tensor on any device, each between `least` and `most`.
std::vector<int64_t> ReadIntegers(std::string_view op, std::string_view name,
                                  const at::Tensor& tensor, int64_t least,
                                  std::optional<int64_t> most);

// Refuses a fill value that LibTorch would truncate or wrap to fit an integer type.
void CheckFillValue(std::string_view op, const at::Scalar& value, at::ScalarType type);

}  // namespace lengthwise::ops

#endif  // LENGTHWISE_CORE_OPS_CHECKS_H_
