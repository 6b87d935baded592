// What a package calls for each operator in operators.py, where the arguments are described.
// AOTInductor fixes the names and the types: an optional tensor is a pointer, and a list has its
// size after it. These throw, as the package's own code does.
#ifndef LENGTHWISE_KERNELS_ENTRY_POINTS_H_
#define LENGTHWISE_KERNELS_ENTRY_POINTS_H_

#include <torch/csrc/inductor/aoti_torch/c/shim.h>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

AOTITorchError aoti_torch_cpu_lengthwise_linear(AtenTensorHandle features, AtenTensorHandle words,
                                                AtenTensorHandle per_output,
                                                AtenTensorHandle* per_input, int64_t width,
                                                AtenTensorHandle* residual, int64_t activation,
                                                AtenTensorHandle* norm, double epsilon,
                                                AtenTensorHandle* result);

AOTITorchError aoti_torch_cpu_lengthwise_convolution(
    AtenTensorHandle images, AtenTensorHandle words, AtenTensorHandle per_output,
    AtenTensorHandle* per_input, int64_t width, AtenTensorHandle* residual, int64_t activation,
    const int64_t* window, int64_t window_size, AtenTensorHandle* result);

AOTITorchError aoti_torch_cpu_lengthwise_attention(AtenTensorHandle query, AtenTensorHandle key,
                                                   AtenTensorHandle value, AtenTensorHandle* mask,
                                                   AtenTensorHandle* offsets, int64_t before,
                                                   int64_t after, double scale,
                                                   AtenTensorHandle* result);

// The instruction set that the kernels use in this process.
const char* lengthwise_kernels_isa();
}
// NOLINTEND(readability-identifier-naming)

#endif  // LENGTHWISE_KERNELS_ENTRY_POINTS_H_
