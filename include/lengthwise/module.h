// A PyTorch module together with its annotation.
#ifndef LENGTHWISE_MODULE_H_
#define LENGTHWISE_MODULE_H_

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "lengthwise/annotation.h"
#include "lengthwise/padder.h"

namespace lengthwise {

// A tree of tensors, by the dotted path of each leaf: {{"protein.rotation", ...}, {"ligand.x",
// ...}}. A bare tensor has the empty path.
using TensorTree = std::map<std::string, at::Tensor>;

// Cheap to copy, and thread-safe: copies share the module, and take turns to run it.
class AnnotatedModule {
 public:
  // Takes one batch's inputs and returns its outputs, both in the annotation's order. May throw.
  using Function = std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>&)>;

  struct Options {
    c10::Device device = c10::kCPU;  // Where the module runs.
    Padders padders;                 // By input name. They stand in for the annotation's `pad`.
  };

  // The graph.json of an export, an AOTInductor package or a TorchScript file. The last two are
  // code, and must be trusted.
  static absl::StatusOr<AnnotatedModule> Load(const std::filesystem::path& file,
                                              Annotation annotation);
  static absl::StatusOr<AnnotatedModule> Load(const std::filesystem::path& file,
                                              Annotation annotation, const Options& options);

  static absl::StatusOr<AnnotatedModule> FromFunction(Function function, Annotation annotation);
  static absl::StatusOr<AnnotatedModule> FromFunction(Function function, Annotation annotation,
                                                      const Options& options);

  const Annotation& annotation() const;

  // Pads `items` into one batch, runs it, and gives each item its own outputs at its own lengths,
  // on the CPU. Items have no batch axis, and are treated as the server treats requests: defaults,
  // masks and `overflow` apply, and items that cannot share a batch get separate ones.
  // InvalidArgument if an item disagrees with the annotation; Internal if the module does, or
  // throws.
  absl::StatusOr<std::vector<TensorTree>> Run(std::span<const TensorTree> items) const;

  // For Lengthwise's own use: its header is not installed.
  class State;
  const State& state() const { return *state_; }

 private:
  explicit AnnotatedModule(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_MODULE_H_
