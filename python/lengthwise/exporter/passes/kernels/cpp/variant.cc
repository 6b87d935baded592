// Compiled once for each instruction set, with that set's flags and its name as LENGTHWISE_ISA.
#include "attention.h"
#include "kernels.h"
#include "product.h"

#define LENGTHWISE_QUOTE_TOKEN(token) #token
#define LENGTHWISE_QUOTE(macro) LENGTHWISE_QUOTE_TOKEN(macro)

namespace lengthwise::kernels::LENGTHWISE_ISA {

extern const Kernels kKernels = {
    .isa = LENGTHWISE_QUOTE(LENGTHWISE_ISA), .multiply = Multiply, .attend = Attend};

}  // namespace lengthwise::kernels::LENGTHWISE_ISA
