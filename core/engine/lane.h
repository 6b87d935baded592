// What an engine is made from, besides its policy.
#ifndef LENGTHWISE_CORE_ENGINE_LANE_H_
#define LENGTHWISE_CORE_ENGINE_LANE_H_

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/base/clock.h"
#include "core/engine/batch_runner.h"
#include "core/engine/observer.h"
#include "core/engine/shared_device.h"
#include "core/engine/thread_cache.h"

namespace lengthwise {

// One model's runners on one device.
struct Lane {
  std::vector<std::unique_ptr<BatchRunner>> runners;
  std::shared_ptr<SharedDevice> device = std::make_shared<SharedDevice>();
  std::optional<int> cores;  // As in DeviceSpec. If unset, calls to Start never overlap.
};

struct EngineOptions {
  // A batch that runs for longer breaks the engine. Unset: none does.
  std::optional<Duration> stuck_after = std::chrono::minutes(10);

  // Engines that are made with copies of one set of options share their threads.
  std::shared_ptr<ThreadCache> workers = std::make_shared<ThreadCache>("worker");
  std::shared_ptr<ThreadCache> watchdogs = std::make_shared<ThreadCache>("watchdog");

  // These outlive the engine.
  Clock* clock = &Clock::Real();
  EngineObserver* observer = nullptr;
};

// Starts the threads without which an engine of these lanes might never answer.
absl::Status ReserveThreads(std::span<const Lane> lanes, const EngineOptions& options);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_LANE_H_
