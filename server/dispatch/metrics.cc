#include "server/dispatch/metrics.h"

#include <chrono>

namespace lengthwise {
namespace {

using absl::StatusCode;

constexpr const char* kPrefix = "lengthwise_";
constexpr const char* kElementsHelp = "Cells along the lengths of the batches that ran.";

prometheus::Histogram::BucketBoundaries SecondsEdges() {
  return {0.0005, 0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05,
          0.1,    0.2,   0.3,   0.5,   1,     2,      5,    10,    30,   60};
}

}  // namespace

void TimedCount::Add(Duration time, int64_t requests) {
  count.fetch_add(requests, std::memory_order_relaxed);
  nanoseconds.fetch_add(requests * std::chrono::nanoseconds(time).count(),
                        std::memory_order_relaxed);
}

SeriesMaker SeriesMaker::With(const std::string& label, const std::string& value) const {
  SeriesMaker more = *this;
  more.labels_[label] = value;
  return more;
}

// The registry gives back the family that it already has under a name.
prometheus::Counter& SeriesMaker::Counter(const std::string& name, const std::string& help) const {
  return prometheus::BuildCounter()
      .Name(kPrefix + name)
      .Help(help)
      .Register(registry_)
      .Add(labels_);
}

prometheus::Gauge& SeriesMaker::Gauge(const std::string& name, const std::string& help) const {
  return prometheus::BuildGauge().Name(kPrefix + name).Help(help).Register(registry_).Add(labels_);
}

prometheus::Histogram& SeriesMaker::Histogram(
    const std::string& name, const std::string& help,
    const prometheus::Histogram::BucketBoundaries& edges) const {
  return prometheus::BuildHistogram()
      .Name(kPrefix + name)
      .Help(help)
      .Register(registry_)
      .Add(labels_, edges);
}

ModelMetrics::ModelMetrics(const std::string& model, const std::string& version)
    : series_(registry_, {{"model", model}, {"version", version}}),
      truncated_(
          series_.Counter("truncated_requests_total", "Requests in which an item was cut to fit.")),
      not_finite_(series_.Counter("non_finite_answers_total",
                                  "Requests that failed because the model gave NaN or infinity.")),
      batches_(series_.Counter("batches_total", "Batches that ran.")),
      batch_failures_(
          series_.Counter("batch_failures_total", "Batches that failed, retries included.")),
      real_elements_(series_.With("kind", "real").Counter("elements_total", kElementsHelp)),
      padding_elements_(series_.With("kind", "padding").Counter("elements_total", kElementsHelp)),
      shared_elements_(
          series_.Counter("shared_elements_total", "Real cells that were taken from another row.")),
      queue_requests_(series_.Gauge("queue_requests", "Requests that have a row waiting.")),
      queue_rows_(series_.Gauge("queue_rows", "Rows that wait.")),
      request_seconds_(series_.Histogram("request_seconds",
                                         "From arrival to answer, of requests that succeeded.",
                                         SecondsEdges())),
      queue_seconds_(series_.Histogram("queue_seconds", "From arrival to a request's first batch.",
                                       SecondsEdges())),
      compute_seconds_(series_.Histogram(
          "compute_seconds", "The time that each batch held its device.", SecondsEdges())),
      batch_rows_(series_.Histogram("batch_rows", "Real rows in each batch.",
                                    {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024})) {
  // Each starts at 0, so that a rate sees its first increase.
  for (const StatusCode code :
       {StatusCode::kOk, StatusCode::kCancelled, StatusCode::kInvalidArgument,
        StatusCode::kDeadlineExceeded, StatusCode::kNotFound, StatusCode::kResourceExhausted,
        StatusCode::kUnimplemented, StatusCode::kInternal, StatusCode::kUnavailable,
        StatusCode::kUnauthenticated}) {
    requests_[static_cast<size_t>(code)] =
        &series_.With("code", absl::StatusCodeToString(code))
             .Counter("requests_total", "Requests answered, by gRPC status.");
  }
}

void ModelMetrics::QueueGrew(int64_t requests, int64_t rows) {
  queue_requests_.Increment(static_cast<double>(requests));
  queue_rows_.Increment(static_cast<double>(rows));
}

void ModelMetrics::RequestStarted(Duration waited) {
  queue_seconds_.Observe(ToSeconds(waited));
  statistics_.queued.Add(waited);
}

void ModelMetrics::RequestFinished(StatusCode code, Duration took) {
  prometheus::Counter* const counter = requests_[static_cast<size_t>(code)];
  (counter != nullptr ? counter : requests_[static_cast<size_t>(StatusCode::kInternal)])
      ->Increment();
  if (code == StatusCode::kOk) request_seconds_.Observe(ToSeconds(took));
  (code == StatusCode::kOk ? statistics_.succeeded : statistics_.failed).Add(took);
}

void ModelMetrics::BatchFinished(const BatchReport& report) {
  batches_.Increment();
  real_elements_.Increment(report.real_elements);
  padding_elements_.Increment(report.padding_elements);
  shared_elements_.Increment(report.shared_elements);
  compute_seconds_.Observe(ToSeconds(report.compute));
  batch_rows_.Observe(static_cast<double>(report.rows));
  statistics_.computed.Add(report.compute, report.requests);
  statistics_.rows += report.rows;
  ++statistics_.batches;
  statistics_.last_request_epoch_ms =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
}

}  // namespace lengthwise
