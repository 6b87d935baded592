// What is counted for each model. Labels never hold a caller's text.
#ifndef LENGTHWISE_SERVER_DISPATCH_METRICS_H_
#define LENGTHWISE_SERVER_DISPATCH_METRICS_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

#include "core/engine/observer.h"

namespace lengthwise {

// A count of requests and the sum of their times, as Triton's statistics give them.
struct TimedCount {
  void Add(Duration time, int64_t requests = 1);

  std::atomic<uint64_t> count = 0;
  std::atomic<uint64_t> nanoseconds = 0;
};

struct Statistics {
  TimedCount succeeded;
  TimedCount failed;
  TimedCount queued;
  TimedCount computed;
  std::atomic<uint64_t> rows = 0;
  std::atomic<uint64_t> batches = 0;
  std::atomic<uint64_t> last_request_epoch_ms = 0;
};

// Adds series with the same labels to a registry. Their names gain the prefix "lengthwise_".
class SeriesMaker {
 public:
  SeriesMaker(prometheus::Registry& registry, prometheus::Labels labels)
      : registry_(registry), labels_(std::move(labels)) {}

  SeriesMaker With(const std::string& label, const std::string& value) const;

  prometheus::Counter& Counter(const std::string& name, const std::string& help) const;
  prometheus::Gauge& Gauge(const std::string& name, const std::string& help) const;
  prometheus::Histogram& Histogram(const std::string& name, const std::string& help,
                                   const prometheus::Histogram::BucketBoundaries& edges) const;

 private:
  prometheus::Registry& registry_;
  prometheus::Labels labels_;
};

// The series of one version of one model, each looked up once. Thread-safe.
class ModelMetrics {
 public:
  ModelMetrics(const std::string& model, const std::string& version);

  void QueueGrew(int64_t requests, int64_t rows);
  void RequestStarted(Duration waited);
  void RequestFinished(absl::StatusCode code, Duration took);
  void RequestTruncated() { truncated_.Increment(); }
  void AnswerNotFinite() { not_finite_.Increment(); }
  void BatchFinished(const BatchReport& report);
  void BatchFailed() { batch_failures_.Increment(); }

  const Statistics& statistics() const { return statistics_; }
  const prometheus::Registry& registry() const { return registry_; }

 private:
  static constexpr size_t kCodes = static_cast<size_t>(absl::StatusCode::kUnauthenticated) + 1;

  prometheus::Registry registry_;
  const SeriesMaker series_;
  std::array<prometheus::Counter*, kCodes> requests_ = {};
  prometheus::Counter& truncated_;
  prometheus::Counter& not_finite_;
  prometheus::Counter& batches_;
  prometheus::Counter& batch_failures_;
  prometheus::Counter& real_elements_;
  prometheus::Counter& padding_elements_;
  prometheus::Counter& shared_elements_;
  prometheus::Gauge& queue_requests_;
  prometheus::Gauge& queue_rows_;
  prometheus::Histogram& request_seconds_;
  prometheus::Histogram& queue_seconds_;
  prometheus::Histogram& compute_seconds_;
  prometheus::Histogram& batch_rows_;
  Statistics statistics_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_METRICS_H_
