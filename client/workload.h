// Random requests for a model, with lengths that stand for real traffic.
#ifndef LENGTHWISE_CLIENT_WORKLOAD_H_
#define LENGTHWISE_CLIENT_WORKLOAD_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "client/random.h"
#include "lengthwise/client.h"

namespace lengthwise::client {

enum class Workload : uint8_t {
  kText,     // Log-normal with median 48 and sigma 0.9, clipped to 4..512.
  kSkewed,   // 95% uniform in 4..10, and 5% in 448..512.
  kUniform,  // Uniform in 4..512.
};

absl::StatusOr<Workload> ParseWorkload(std::string_view name);

int64_t DrawLength(Workload workload, Random& random);

struct WorkloadOptions {
  Workload workload = Workload::kText;
  uint64_t seed = 0;
  int64_t count = 1;
  // The set ends early, though with at least one request, when its tensors reach this size.
  int64_t max_bytes = int64_t{128} << 20;
};

// The required inputs of single items, without a batch axis. Each length label is drawn on its own
// and moved to the nearest legal one; values are uniform over the input's range. A smaller count
// gives the start of the same set. InvalidArgument if the metadata leaves a size open.
absl::StatusOr<std::vector<NamedTensors>> GenerateInputs(const ModelInfo& model,
                                                         const WorkloadOptions& options);

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_WORKLOAD_H_
