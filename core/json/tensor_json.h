// Tensors as nested JSON lists, the form that people type and JSON Lines files hold.
#ifndef LENGTHWISE_CORE_JSON_TENSOR_JSON_H_
#define LENGTHWISE_CORE_JSON_TENSOR_JSON_H_

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

#include "lengthwise/annotation.h"

namespace lengthwise {

// Reads a scalar or nested lists: [[1, 2, 3], [4, 5, 6]] has dims [2, 3]. An integer type takes
// 12.0 for 12, and a floating type takes the strings that TensorToJson writes. InvalidArgument,
// naming the element, if the lists are ragged or over 16 deep, or a value does not fit `dtype`.
absl::StatusOr<HostTensor> TensorFromJson(const nlohmann::json& value, DType dtype);

// The reverse. Floats get the fewest digits that read back as the same float32 or float64. JSON has
// no numbers for them, so the non-finite values become "NaN", "Infinity" and "-Infinity". The bytes
// must match the dims.
nlohmann::json TensorToJson(const HostTensor& tensor);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_JSON_TENSOR_JSON_H_
