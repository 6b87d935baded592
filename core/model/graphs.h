// What came of capturing a model's CUDA graphs.
#ifndef LENGTHWISE_CORE_MODEL_GRAPHS_H_
#define LENGTHWISE_CORE_MODEL_GRAPHS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lengthwise {

// Why some or all shapes run by ordinary launches.
struct CaptureShortfall {
  std::string_view reason;  // For a label: "module", "memory", "time" or "shapes".
  std::string explanation;  // With the fix.
};

struct GraphFacts {
  int64_t count = 0;
  int64_t bytes = 0;  // Of GPU memory, with their inputs and outputs.
  std::optional<CaptureShortfall> shortfall;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_GRAPHS_H_
