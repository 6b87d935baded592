#include "core/model/loading/placement.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"

#include "core/base/status.h"
#include "core/runtime/gpu.h"

namespace lengthwise {
namespace {

absl::StatusOr<std::vector<int>> ChosenGpus(const DeviceChoice& choice) {
  const int count = choice.gpu ? GpuCount() : 0;
  if (count == 0 && !choice.cpu) {
    return absl::FailedPreconditionError(
        absl::StrCat("the device is cuda, but ", WhyNoGpu(), ", or pass --device cpu"));
  }
  for (const int index : choice.gpus) {
    if (index >= count)
      return Invalid("there is no cuda:%d; this machine has %d GPUs", index, count);
  }
  if (!choice.gpus.empty()) return choice.gpus;
  std::vector<int> all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

// A graph runs anywhere. If it may, it stays on the CPU in int8, which only a CPU gains from, and
// in a precision that a GPU lacks.
Placement PlaceGraph(Package package, const DeviceChoice& choice, const std::vector<int>& gpus) {
  const bool suits_gpus =
      package.precision != DType::kInt8 && std::ranges::all_of(gpus, [&](int index) {
        return package.CheckGpu(GpuCapability(index)).ok();
      });
  return {.package = std::move(package),
          .gpus = suits_gpus || !choice.cpu ? gpus : std::vector<int>()};
}

absl::StatusOr<Placement> PlaceOne(const std::filesystem::path& module,
                                   const RuntimeOptions& options, const std::vector<int>& gpus) {
  if (!options.allow_code && !graph::IsGraph(module)) {
    return absl::FailedPreconditionError(
        "is code, and allow_code is off; if the folder is an earlier release's export, "
        "lengthwise-export --recompile makes it a graph");
  }
  const DeviceChoice& choice = options.device;
  ABSL_ASSIGN_OR_RETURN(Package package, Package::Inspect(module));
  if (package.graph) return PlaceGraph(std::move(package), choice, gpus);
  if (!package.compiled) return Placement{.package = std::move(package), .gpus = gpus};
  ABSL_RETURN_IF_ERROR(package.CheckProcessor());
  if (package.device == "cpu" && choice.cpu) return Placement{.package = std::move(package)};
  if (package.device == "cuda" && gpus.empty() && choice.gpu) {
    return absl::FailedPreconditionError(absl::StrCat("was compiled for 'cuda', but ", WhyNoGpu(),
                                                      ", or export it again with --device cpu"));
  }
  if (package.device != "cuda" || gpus.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("was compiled for ", Quote(package.device), ", but the device here is ",
                     gpus.empty() ? "the CPU" : "a GPU", "; export it again with --device ",
                     gpus.empty() ? "cpu" : "cuda"));
  }
  for (const int index : gpus) ABSL_RETURN_IF_ERROR(package.CheckGpu(GpuCapability(index)));
  return Placement{.package = std::move(package), .gpus = gpus};
}

}  // namespace

absl::StatusOr<Placement> Place(std::span<const std::filesystem::path> modules,
                                const RuntimeOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> gpus, ChosenGpus(options.device));
  std::vector<std::string> reasons;
  for (const std::filesystem::path& module : modules) {
    absl::StatusOr<Placement> placement = PlaceOne(module, options, gpus);
    if (placement.ok()) {
      placement->passed_over = std::move(reasons);
      return placement;
    }
    reasons.push_back(absl::StrCat(module.string(), " ", placement.status().message()));
  }
  return absl::FailedPreconditionError(absl::StrJoin(reasons, ". "));
}

}  // namespace lengthwise
