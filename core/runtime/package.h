// What a module file is and which machines it fits, read without running any of its code.
#ifndef LENGTHWISE_CORE_RUNTIME_PACKAGE_H_
#define LENGTHWISE_CORE_RUNTIME_PACKAGE_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

#include "core/annotation/dtype.h"
#include "core/runtime/graph/format/graph_file.h"

namespace lengthwise {

struct Package {
  // Tells a missing, truncated, damaged or uncompiled file from a module, each with its own
  // message.
  static absl::StatusOr<Package> Inspect(const std::filesystem::path& file);

  // Whether this processor has the instructions that the compiled code uses.
  absl::Status CheckProcessor() const;

  // Whether a GPU of this compute capability, such as 90, can run it.
  absl::Status CheckGpu(int capability) const;

  // Whether it says that another release of PyTorch compiled it.
  bool FromOtherTorch() const;

  // Whether our exporter made it, and so wrote references for it.
  bool IsExported() const { return graph != nullptr || !torch_version.empty(); }

  std::filesystem::path file;
  std::shared_ptr<const graph::GraphFile> graph;  // If it is one.
  bool compiled = false;  // By AOTInductor. Otherwise the rest is empty, but a graph's precision.
  std::string device;     // "cpu" or "cuda".
  std::string machine;    // "x86_64"
  std::string cpu_isa;    // "AVX512 AMX_TILE"
  std::optional<int> gpu_capability;
  bool has_portable_kernels = false;
  std::string torch_version;
  DType precision = DType::kFloat32;  // If its exporter has recorded one.
};

// Whether a GPU of this compute capability can compute in `precision`.
absl::Status CheckGpuPrecision(DType precision, int capability);

// Of the LibTorch in this process: "2.14.1".
std::string TorchVersion();

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_PACKAGE_H_
