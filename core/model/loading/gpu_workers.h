// A module on each of a model's GPUs, and its graphs there.
#ifndef LENGTHWISE_CORE_MODEL_LOADING_GPU_WORKERS_H_
#define LENGTHWISE_CORE_MODEL_LOADING_GPU_WORKERS_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"

#include "core/model/graphs.h"
#include "core/model/loading/placement.h"
#include "core/model/options.h"
#include "core/model/spec.h"
#include "core/probing/samples.h"
#include "core/runtime/gpu_executor.h"

namespace lengthwise {

// Methods throw. `spec` and `options` must outlive it.
class GpuWorkers {
 public:
  struct Worker {
    std::shared_ptr<GpuExecutor> executor;
    std::shared_ptr<SharedDevice> device;
  };

  static absl::StatusOr<GpuWorkers> Load(const Placement& placement, const ModelSpec& spec,
                                         const RuntimeOptions& options);

  const std::vector<Worker>& workers() const { return workers_; }
  DType precision() const { return precision_; }

  // If any graph is captured, `pricing` gets the coarse grid that the graphs are for. A module that
  // cannot be captured is no error, but a lost GPU is.
  absl::StatusOr<GraphFacts> Capture(Samples& samples, Pricing& pricing);
  void DropGraphs();

  // Gives back what loading has left in LibTorch's cache.
  void EmptyCache();

 private:
  GpuWorkers(const ModelSpec& spec, const RuntimeOptions& options)
      : spec_(spec), options_(options) {}

  absl::StatusOr<GraphFacts> CaptureOnEach(Samples& samples, const Pricing& coarse);

  const ModelSpec& spec_;
  const RuntimeOptions& options_;
  std::vector<Worker> workers_;
  DType precision_ = DType::kFloat32;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_LOADING_GPU_WORKERS_H_
