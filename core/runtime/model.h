// A model that is loaded, checked, warm and taking requests.
#ifndef LENGTHWISE_CORE_RUNTIME_MODEL_H_
#define LENGTHWISE_CORE_RUNTIME_MODEL_H_

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "core/engine/engine.h"
#include "core/grouping/batching.h"
#include "core/probing/check.h"
#include "core/probing/references.h"
#include "core/rows/item.h"
#include "lengthwise/annotation.h"

namespace lengthwise {

// What a model folder says.
struct ModelSpec {
  Annotation annotation;
  std::vector<std::filesystem::path> modules;  // The first that fits this machine is used.
  BatchingSpec batching;
  CheckSpec check;
  std::vector<NamedTensors> examples;
  absl::StatusOr<std::vector<Reference>> references = std::vector<Reference>();
};

struct DeviceChoice {
  // "auto", "cpu", "cuda" or "cuda:0,2".
  static absl::StatusOr<DeviceChoice> Parse(std::string_view text);

  bool cpu = true;
  bool gpu = true;
  std::vector<int> gpus;  // Empty means all.
};

// How this machine runs models.
struct RuntimeOptions {
  DeviceChoice device;
  // Batches that run at once on the CPU, each on an equal part of the threads. Unset: as many as
  // the load calls for, which divide the threads batch by batch.
  std::optional<int> workers;
  std::optional<int> threads;  // For all workers together. Unset: UsableCores.
  Duration capture_budget = std::chrono::seconds(60);  // For each GPU. Zero: no graphs.
  bool optimize_torchscript = true;
  bool check = true;
  // Models that are loaded with one pool share its devices.
  std::shared_ptr<DevicePool> devices = std::make_shared<DevicePool>();
  int64_t max_queue_bytes = PolicySpec().max_queue_bytes;
  EngineOptions engine;
};

// What loading found out.
struct ModelFacts {
  std::filesystem::path module;
  std::string platform;  // "pytorch_aoti" or "pytorch_libtorch".
  std::string device;    // "cpu" or "cuda:0,1".
  int workers = 1;
  int threads = 0;               // The most that a worker on the CPU gets.
  bool divides_threads = false;  // Whether the workers have that many between them.
  int64_t graphs = 0;
  CheckReport check;
  Mixing mixing = Mixing::kPadded;
  std::vector<std::string> warnings;
};

class Model {
 public:
  // Takes seconds: it runs the module to warm it up, time it and check it. An error names the file
  // or the shape at fault, and the fix.
  static absl::StatusOr<std::unique_ptr<Model>> Load(ModelSpec spec, const RuntimeOptions& options);

  const Signature& signature() const { return spec_.annotation.signature(); }
  const BatchingSpec& batching() const { return spec_.batching; }
  const ModelFacts& facts() const { return facts_; }
  Engine& engine() const { return *engine_; }

 private:
  class Loader;

  explicit Model(ModelSpec spec) : spec_(std::move(spec)) {}

  ModelSpec spec_;
  ModelFacts facts_;
  std::unique_ptr<Engine> engine_;  // Last, so that it drains while the rest is whole.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_MODEL_H_
