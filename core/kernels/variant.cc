// Compiled once for each instruction set, with that set's flags and its name as LENGTHWISE_ISA.
//
// The linker keeps one copy of an inline function for the whole program, and a copy from here might
// hold instructions that the processor lacks. So these headers put their functions in the build's
// own namespace, and call no inline function of the standard library. check_symbols.cmake fails the
// build if one is left.

// Otherwise GCC moves some of a tile's sums from register to register at every step.
#ifndef __clang__
#pragma GCC optimize("rename-registers", "ira-region=all")
#endif

#include "core/kernels/attention.h"
#include "core/kernels/elementwise.h"
#include "core/kernels/filter.h"
#include "core/kernels/kernels.h"
#include "core/kernels/normalization.h"
#include "core/kernels/product.h"
#include "core/kernels/recurrence.h"
#include "core/kernels/winograd.h"

#define LENGTHWISE_QUOTE_TOKEN(token) #token
#define LENGTHWISE_QUOTE(macro) LENGTHWISE_QUOTE_TOKEN(macro)

namespace lengthwise::kernels::LENGTHWISE_ISA {

extern constexpr Kernels kKernels = {
    .isa = LENGTHWISE_QUOTE(LENGTHWISE_ISA),
    .gains_from_int16 = kLanes > 4,
    .multiply = Multiply,
    .convolve_3x3 = Convolve3x3,
    .attend = Attend,
    .filter = ApplyFilter,
    .normalize = Normalize,
    .recur = Recur,
    .activate = ActivateAll,
    .rotate = Rotate,
};

}  // namespace lengthwise::kernels::LENGTHWISE_ISA
