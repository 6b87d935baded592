#include "core/runtime/backend.h"

#include <algorithm>

#include "absl/strings/match.h"

#include "core/base/catching.h"

namespace lengthwise {

absl::StatusOr<Backend> LoadBackend(const Package& package, const Signature& signature,
                                    const BackendOptions& options) {
  if (package.graph) {
    absl::StatusOr<Backend> graph =
        Catching([&] { return LoadGraph(package, signature, options); });
    // What it throws is about its files, and no fault of the server's.
    if (!absl::IsInternal(graph.status())) return graph;
    return absl::FailedPreconditionError(graph.status().message());
  }
  if (!package.compiled)
    return Catching([&] { return LoadTorchScript(package, signature, options); });
  absl::StatusOr<Backend> backend = Catching([&] { return LoadAoti(package, signature, options); });
  if (!absl::StrContains(backend.status().message(), "executable stack")) return backend;
  return absl::FailedPreconditionError(
      "asks for an executable stack, which glibc 2.41 and later refuse; run lengthwise-export "
      "--recompile on the folder, or link the package with -z noexecstack");
}

DType Coarser(DType precision, c10::ScalarType type) {
  if (precision == DType::kBfloat16 || type == c10::kBFloat16) return DType::kBfloat16;
  return type == c10::kHalf ? DType::kFloat16 : precision;
}

std::vector<size_t> PairInOrder(std::span<const std::optional<size_t>> by_name, size_t places) {
  std::vector<bool> taken(std::max(places, by_name.size()));
  std::vector<std::optional<size_t>> chosen;
  for (const std::optional<size_t> place : by_name) {
    chosen.push_back(place && !taken[*place] ? place : std::nullopt);
    if (place) taken[*place] = true;
  }
  std::vector<size_t> paired;
  paired.reserve(chosen.size());
  size_t next = 0;
  for (const std::optional<size_t> place : chosen) {
    while (!place && taken[next]) ++next;
    paired.push_back(place ? *place : next++);
  }
  return paired;
}

std::vector<size_t> PairWithLeaves(std::span<const std::string> keys,
                                   std::span<const Leaf> leaves) {
  std::vector<std::optional<size_t>> by_name(keys.size());
  // A dict argument's own name is not among its keys, so the leaf at the same position lends it.
  for (size_t i = 0; i < keys.size() && keys.size() == leaves.size(); ++i) {
    if (keys[i].empty()) continue;
    const std::string& here = leaves[i].spec.name;
    const std::string in_argument = here.substr(0, here.find('.') + 1) + keys[i];
    const auto leaf = std::ranges::find_if(leaves, [&](const Leaf& candidate) {
      return candidate.spec.name == keys[i] || candidate.spec.name == in_argument;
    });
    if (leaf != leaves.end()) by_name[i] = leaf - leaves.begin();
  }
  return PairInOrder(by_name, keys.size());
}

}  // namespace lengthwise
