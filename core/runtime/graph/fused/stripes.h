// Runs convolutions that each read only the one before, a stripe of lines at a time. An early
// layer's result is larger than a core's cache, but the few lines that the next layer needs at once
// are not.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_STRIPES_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_STRIPES_H_

#include <cstdint>
#include <span>

#include "core/kernels/kernels.h"
#include "core/runtime/graph/fused/convolvers.h"
#include "core/runtime/graph/fused/sliding.h"

namespace lengthwise::graph {

// One convolution of a chain. Only the first has an input, and only the last an output.
struct Link {
  const Convolver* convolver;
  Images images;
  int64_t outputs;
};

// Whether the result of `first` is better left unwritten.
bool GainsFromStripes(const Link& first, const Link& second);

// Gives the bits that the links give one after another. No result may be empty.
void RunInStripes(std::span<const Link> chain, kernels::Threads threads);

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_STRIPES_H_
