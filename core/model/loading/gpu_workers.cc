#include "core/model/loading/gpu_workers.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/base/status.h"
#include "core/model/loading/capture.h"

namespace lengthwise {

absl::StatusOr<GpuWorkers> GpuWorkers::Load(const Placement& placement, const ModelSpec& spec,
                                            const RuntimeOptions& options) {
  const Signature& signature = spec.annotation.signature();
  GpuWorkers gpus(spec, options);
  for (const int index : placement.gpus) {
    std::unique_ptr<GpuStream> stream = OpenGpuStream(index);
    stream->EmptyCache();
    const c10::Device device = stream->device();
    ABSL_ASSIGN_OR_RETURN(
        Backend backend, LoadBackend(placement.package, signature,
                                     {.device = device, .optimize = options.optimize_torchscript}));
    gpus.precision_ = backend.precision;
    ABSL_RETURN_IF_ERROR(CheckGpuPrecision(backend.precision, GpuCapability(index)));
    gpus.workers_.push_back(
        {.executor = std::make_shared<GpuExecutor>(std::move(backend), signature, std::move(stream),
                                                   options.devices->pinned()),
         .device = options.devices->Get(device.str())});
  }
  return gpus;
}

absl::StatusOr<GraphFacts> GpuWorkers::Capture(Samples& samples, Pricing& pricing) {
  if (spec_.batching.mixing != Mixing::kPadded || options_.capture_budget == Duration::zero())
    return GraphFacts();
  const Signature& signature = spec_.annotation.signature();
  Pricing coarse = pricing;
  coarse.grid = pricing.packed
                    ? ShapeGrid::CoarsePacked(signature, coarse.max_rows, coarse.max_elements)
                    : ShapeGrid::Coarse(signature, coarse.max_rows);
  coarse.grid.least_slots = pricing.grid.least_slots;
  absl::StatusOr<GraphFacts> facts = CaptureOnEach(samples, coarse);
  if (facts.ok() && facts->count > 0) pricing = std::move(coarse);
  if (facts.ok() || FaultOf(facts.status()) == BatchFault::kDeviceLost) return facts;
  DropGraphs();
  return GraphFacts{.shortfall = CaptureShortfall{
                        .reason = "module",
                        .explanation = absl::StrCat("the module cannot be captured in graphs: ",
                                                    facts.status().message())}};
}

absl::StatusOr<GraphFacts> GpuWorkers::CaptureOnEach(Samples& samples, const Pricing& coarse) {
  if (!workers_.front().executor->capturable())
    return Invalid("it is TorchScript; compile it with lengthwise.export");
  if (coarse.packed && !spec_.batching.spare_rows)
    return Invalid("its packed layout does not declare spare_rows");
  GraphFacts all;
  for (const auto& [executor, device] : workers_) {
    ABSL_ASSIGN_OR_RETURN(GraphFacts facts,
                          CaptureGrid(spec_.annotation.signature(), coarse, samples, executor,
                                      *device, options_.capture_budget));
    all.count += facts.count;
    all.bytes += facts.bytes;
    if (!all.shortfall) all.shortfall = std::move(facts.shortfall);
  }
  return all;
}

void GpuWorkers::DropGraphs() {
  for (const Worker& worker : workers_) worker.executor->DropGraphs();
}

void GpuWorkers::EmptyCache() {
  for (const Worker& worker : workers_) worker.executor->stream().EmptyCache();
}

}  // namespace lengthwise
