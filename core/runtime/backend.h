// One loaded copy of a module, on one device.
#ifndef LENGTHWISE_CORE_RUNTIME_BACKEND_H_
#define LENGTHWISE_CORE_RUNTIME_BACKEND_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "core/annotation/signature.h"
#include "core/runtime/package.h"

namespace lengthwise {

using Tensors = std::vector<at::Tensor>;

struct Backend {
  // Takes and returns tensors in the signature's order. Throws. One call at a time.
  std::function<Tensors(const Tensors&)> forward;

  c10::Device device = c10::kCPU;
  bool capturable = false;            // Whether `forward` might be recorded as a CUDA graph.
  DType precision = DType::kFloat32;  // Of its coarsest weights.
};

// `signature` must outlive the result. `optimize` lets TorchScript specialise the module to the
// shapes that it sees, which makes the first calls slow.
absl::StatusOr<Backend> LoadBackend(const Package& package, const Signature& signature,
                                    c10::Device device, bool optimize = true);

// The two halves of LoadBackend. They throw.
absl::StatusOr<Backend> LoadAoti(const Package& package, const Signature& signature,
                                 c10::Device device);
absl::StatusOr<Backend> LoadTorchScript(const Package& package, const Signature& signature,
                                        c10::Device device, bool optimize);

// Whichever of the two has the coarser floating type; others count as float32.
DType Coarser(DType precision, c10::ScalarType type);

// For each of a module's flat tensors, the leaf that it stands for. `keys` has each one's dotted
// path through dicts, or nothing. Tensors in a dict go by name if they all can; others go by
// position.
std::vector<size_t> PairWithLeaves(std::span<const std::string> keys, std::span<const Leaf> leaves);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_BACKEND_H_
