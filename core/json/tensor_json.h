// Tensors as JSON: in nested lists, as people type them and JSON Lines files hold them, or flat, as
// the Open Inference Protocol has them. Elements follow the same rules in both.
#ifndef LENGTHWISE_CORE_JSON_TENSOR_JSON_H_
#define LENGTHWISE_CORE_JSON_TENSOR_JSON_H_

#include <string>

#include "absl/status/statusor.h"

#include "core/json/document.h"
#include "core/json/json_writer.h"
#include "lengthwise/annotation.h"

namespace lengthwise {

// Reads a scalar or nested lists: [[1, 2, 3], [4, 5, 6]] has dims [2, 3]. An integer type takes
// 12.0 for 12, bool takes 0 and 1, and a floating type takes NaN, Infinity and -Infinity, bare or
// in quotes. InvalidArgument, naming the element, if the lists are ragged or over 16 deep, or a
// value does not fit `dtype`.
absl::StatusOr<HostTensor> TensorFromJson(const Json& value, DType dtype);

// The bytes of all the elements, however they are nested. An error goes to the document.
std::string ElementsFromJson(const Json& value, DType dtype);

// Floats get the fewest digits that read back as the same float32 or float64. JSON has no numbers
// for them, so the non-finite values become "NaN", "Infinity" and "-Infinity". The bytes must match
// the dims.
std::string TensorToJson(const HostTensor& tensor);

// In one list. Those three words are bare here, as Triton's clients read them.
void WriteElements(const HostTensor& tensor, JsonWriter& json);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_JSON_TENSOR_JSON_H_
