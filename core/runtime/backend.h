// One loaded copy of a module, on one device.
#ifndef LENGTHWISE_CORE_RUNTIME_BACKEND_H_
#define LENGTHWISE_CORE_RUNTIME_BACKEND_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "core/annotation/signature.h"
#include "core/runtime/package.h"

namespace lengthwise {

using Tensors = std::vector<at::Tensor>;

struct Backend {
  // Takes and returns tensors in the signature's order. Throws.
  std::function<Tensors(const Tensors&)> forward;

  // Its weights and buffers, which `forward` might write to.
  std::function<Tensors()> tensors;
  bool sets_attributes = false;  // Whether `forward` can change the module in other ways.
  std::function<void()> release_memory = [] {};  // What it keeps between batches.

  c10::Device device = c10::kCPU;
  bool capturable = false;            // Whether `forward` might be recorded as a CUDA graph.
  DType precision = DType::kFloat32;  // Of its coarsest weights.
  std::string instruction_set;  // That its own kernels chose, such as "avx512_vnni", if it has any.
};

struct BackendOptions {
  c10::Device device = c10::kCPU;

  // Lets TorchScript specialise the module to the shapes that it sees, which makes the first calls
  // slow.
  bool optimize = true;

  // How many calls of `forward` may overlap. More than one is for the CPU, and for a module that
  // does not change itself.
  int callers = 1;
};

// `signature` must outlive the result.
absl::StatusOr<Backend> LoadBackend(const Package& package, const Signature& signature,
                                    const BackendOptions& options);

// LoadBackend, for each kind of module. They throw.
absl::StatusOr<Backend> LoadGraph(const Package& package, const Signature& signature,
                                  const BackendOptions& options);
absl::StatusOr<Backend> LoadAoti(const Package& package, const Signature& signature,
                                 const BackendOptions& options);
absl::StatusOr<Backend> LoadTorchScript(const Package& package, const Signature& signature,
                                        const BackendOptions& options);

// Whichever of the two has the coarser floating type; others count as float32.
DType Coarser(DType precision, c10::ScalarType type);

// Gives each thing one of `places`: the one that its name has found, or else the first that is
// left.
//   {none, 0, none}  ->  {1, 0, 2}
std::vector<size_t> PairInOrder(std::span<const std::optional<size_t>> by_name, size_t places);

// For each of a module's flat tensors, the leaf that it stands for. `keys` has each one's dotted
// path through dicts and named tuples, or nothing.
std::vector<size_t> PairWithLeaves(std::span<const std::string> keys, std::span<const Leaf> leaves);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_BACKEND_H_
