// From a signature's flat inputs to the arguments of a TorchScript forward().
#ifndef LENGTHWISE_CORE_RUNTIME_TORCHSCRIPT_ARGUMENTS_H_
#define LENGTHWISE_CORE_RUNTIME_TORCHSCRIPT_ARGUMENTS_H_

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <vector>

#include "absl/status/statusor.h"

#include "core/runtime/backend.h"

namespace lengthwise {

// Takes tensors in the signature's order, and gives every argument but `self`.
using MakeArguments = std::function<std::vector<c10::IValue>(const Tensors&)>;

// An input goes to the argument of its name, and the others fill the arguments that are left, in
// order. Dots in a name lead into a dict, a tuple or a list. A number or a bool is an input with no
// axes, and a list of those may be one with a single axis.
//   forward(x, state: Tuple[Tensor, Tensor], heat: float)  <-  x, state.0, state.1, heat
absl::StatusOr<MakeArguments> BindArguments(const c10::FunctionSchema& schema,
                                            const Signature& signature);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_TORCHSCRIPT_ARGUMENTS_H_
