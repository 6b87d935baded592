// weights.safetensors, read as untrusted data.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_FORMAT_WEIGHTS_FILE_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_FORMAT_WEIGHTS_FILE_H_

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "lengthwise/annotation.h"

namespace lengthwise::graph {

inline constexpr int64_t kMostHeaderBytes = int64_t{16} << 20;

struct StoredTensor {
  DType dtype = DType::kFloat32;
  std::vector<int64_t> shape;
  int64_t start = 0;  // After the header.
  int64_t bytes = 0;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

// The tensors lie inside the `data_bytes` that follow the header, and none overlaps another. So
// together they are no larger than the file.
absl::StatusOr<StoredTensors> ParseWeightsHeader(std::string_view header, int64_t data_bytes);

// Tensors are copied out, since a mapped file that is overwritten would end the process.
class WeightsFile {
 public:
  static absl::StatusOr<WeightsFile> Open(const std::filesystem::path& file);

  const StoredTensors& tensors() const { return tensors_; }

  // Writes `tensor.bytes` to `to`. DataLoss unless they have the CRC-32 `checksum`.
  absl::Status Read(const StoredTensor& tensor, uint32_t checksum, void* to);

 private:
  std::ifstream stream_;
  int64_t data_start_ = 0;
  StoredTensors tensors_;
};

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_FORMAT_WEIGHTS_FILE_H_
