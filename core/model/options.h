// How this machine runs models.
#ifndef LENGTHWISE_CORE_MODEL_OPTIONS_H_
#define LENGTHWISE_CORE_MODEL_OPTIONS_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "core/engine/lane.h"

namespace lengthwise {

struct DeviceChoice {
  // "auto", "cpu", "cuda" or "cuda:0,2".
  static absl::StatusOr<DeviceChoice> Parse(std::string_view text);

  bool cpu = true;
  bool gpu = true;
  std::vector<int> gpus;  // Empty means all.
};

struct RuntimeOptions {
  DeviceChoice device;
  // Batches that run at once on the CPU, each on an equal part of the threads. Unset: as many as
  // the load calls for, which divide the threads batch by batch.
  std::optional<int> workers;
  std::optional<int> threads;  // For all workers together. Unset: UsableCores.
  Duration capture_budget = std::chrono::seconds(60);  // For each GPU. Zero: no graphs.
  bool allow_code = true;                              // Otherwise only a graph is loaded.
  bool optimize_torchscript = true;
  bool check = true;
  // Models that are loaded with one pool share its devices.
  std::shared_ptr<DevicePool> devices = std::make_shared<DevicePool>();
  int64_t max_queue_bytes = PolicySpec().max_queue_bytes;
  EngineOptions engine;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_OPTIONS_H_
