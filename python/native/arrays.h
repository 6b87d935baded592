// Tensors between NumPy and the engine, with no copy.
#ifndef LENGTHWISE_PYTHON_NATIVE_ARRAYS_H_
#define LENGTHWISE_PYTHON_NATIVE_ARRAYS_H_

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string_view>

#include "core/model/wire_request.h"

namespace lengthwise {

using Array = nanobind::ndarray<nanobind::ro, nanobind::c_contig, nanobind::device::cpu>;

// It borrows `name` and the array's memory, which the engine checks against `dtype` and the shape.
SentTensor Borrow(std::string_view name, DType dtype, const Array& array);

// (name, datatype, value, shapes). The value is a NumPy array that takes the tensor's memory over,
// with bfloat16 as its bits. For BYTES it is a string, or along a batch axis a list of them.
nanobind::tuple ToPython(WireOutput output);

}  // namespace lengthwise

#endif  // LENGTHWISE_PYTHON_NATIVE_ARRAYS_H_
