// All that Prometheus scrapes.
#ifndef LENGTHWISE_SERVER_DISPATCH_METRICS_PAGE_H_
#define LENGTHWISE_SERVER_DISPATCH_METRICS_PAGE_H_

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "prometheus/collectable.h"
#include "prometheus/metric_family.h"

#include "core/engine/shared_device.h"
#include "server/dispatch/dispatcher.h"
#include "server/dispatch/repository.h"

namespace lengthwise {

// A model's series come and go with its listing. Thread-safe.
class MetricsPage final : public prometheus::Collectable {
 public:
  // The first three must outlive it.
  MetricsPage(Repository& repository, const Dispatcher& dispatcher, const DevicePool& devices,
              std::function<int64_t()> dropped_log_lines)
      : repository_(repository),
        dispatcher_(dispatcher),
        devices_(devices),
        dropped_log_lines_(std::move(dropped_log_lines)) {}

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  Repository& repository_;
  const Dispatcher& dispatcher_;
  const DevicePool& devices_;
  const std::function<int64_t()> dropped_log_lines_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_METRICS_PAGE_H_
