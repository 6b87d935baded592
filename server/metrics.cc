#include "server/metrics.h"

#include <chrono>
#include <exception>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace lengthwise {
namespace {

using absl::StatusCode;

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

ModelMetrics::ModelMetrics(prometheus::Registry& registry, const std::string& model,
                           const std::string& version)
    : registry_(registry),
      labels_{{"model", model}, {"version", version}},
      batches_(Counter("batches_total", "Batches that ran.", labels_)),
      batch_failures_(
          Counter("batch_failures_total", "Batches that failed, retries included.", labels_)),
      real_elements_(Counter("elements_total", "Cells along the lengths of the batches that ran.",
                             With("kind", "real"))),
      padding_elements_(Counter("elements_total", "", With("kind", "padding"))),
      queue_requests_(Gauge("queue_requests", "Requests that have a row waiting.", labels_)),
      queue_rows_(Gauge("queue_rows", "Rows that wait.", labels_)),
      request_seconds_(Histogram("request_seconds",
                                 "From arrival to answer, of requests that succeeded.",
                                 SecondsEdges())),
      queue_seconds_(
          Histogram("queue_seconds", "From arrival to a request's first batch.", SecondsEdges())),
      compute_seconds_(Histogram("compute_seconds", "The time that each batch held its device.",
                                 SecondsEdges())),
      batch_rows_(Histogram("batch_rows", "Real rows in each batch.",
                            {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024})) {
  // Each starts at 0, so that a rate sees its first increase.
  for (const StatusCode code :
       {StatusCode::kOk, StatusCode::kCancelled, StatusCode::kInvalidArgument,
        StatusCode::kDeadlineExceeded, StatusCode::kNotFound, StatusCode::kResourceExhausted,
        StatusCode::kUnimplemented, StatusCode::kInternal, StatusCode::kUnavailable,
        StatusCode::kUnauthenticated}) {
    requests_[static_cast<size_t>(code)] =
        &Counter("requests_total", "Requests answered, by gRPC status.",
                 With("code", absl::StatusCodeToString(code)));
  }
}

void ModelMetrics::Loaded(const ModelFacts& facts) {
  Gauge("captured_graphs", "CUDA graphs captured.", labels_).Set(static_cast<double>(facts.graphs));
  for (const Mixing mixing : {Mixing::kPadded, Mixing::kEqualLengths, Mixing::kAlone}) {
    Gauge("mixing", "1 for how far the load-time check lets rows be mixed.",
          With("mode", std::string(MixingName(mixing))))
        .Set(mixing == facts.mixing ? 1 : 0);
  }
  if (facts.check.worst.output.empty()) return;
  Gauge("check_error", "The worst error that the load-time check found.", labels_)
      .Set(facts.check.worst.error);
}

void ModelMetrics::QueueChanged(int64_t requests, int64_t rows) {
  queue_requests_.Set(static_cast<double>(requests));
  queue_rows_.Set(static_cast<double>(rows));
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
  compute_seconds_.Observe(ToSeconds(report.compute));
  batch_rows_.Observe(static_cast<double>(report.rows));
  statistics_.computed.Add(report.compute, report.jobs);
  statistics_.rows += report.rows;
  ++statistics_.batches;
  statistics_.last_request_epoch_ms =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
}

prometheus::Labels ModelMetrics::With(const std::string& name, const std::string& value) const {
  prometheus::Labels labels = labels_;
  labels[name] = value;
  return labels;
}

// The registry gives back the family that it already has under a name.
prometheus::Counter& ModelMetrics::Counter(const std::string& name, const std::string& help,
                                           const prometheus::Labels& labels) const {
  return prometheus::BuildCounter()
      .Name("lengthwise_" + name)
      .Help(help)
      .Register(registry_)
      .Add(labels);
}

prometheus::Gauge& ModelMetrics::Gauge(const std::string& name, const std::string& help,
                                       const prometheus::Labels& labels) const {
  return prometheus::BuildGauge()
      .Name("lengthwise_" + name)
      .Help(help)
      .Register(registry_)
      .Add(labels);
}

prometheus::Histogram& ModelMetrics::Histogram(
    const std::string& name, const std::string& help,
    const prometheus::Histogram::BucketBoundaries& edges) const {
  return prometheus::BuildHistogram()
      .Name("lengthwise_" + name)
      .Help(help)
      .Register(registry_)
      .Add(labels_, edges);
}

absl::StatusOr<std::unique_ptr<prometheus::Exposer>> ExposeMetrics(
    const std::shared_ptr<prometheus::Registry>& registry, const std::string& address, int& port) {
  try {
    auto exposer = std::make_unique<prometheus::Exposer>(
        absl::StrReplaceAll(address, {{"localhost:", "127.0.0.1:"}}));
    exposer->RegisterCollectable(registry);
    port = exposer->GetListeningPorts().at(0);
    return exposer;
  } catch (const std::exception&) {
    return absl::UnavailableError(absl::StrCat("cannot serve metrics on ", address,
                                               ": the port is taken, or the address is not this "
                                               "machine's; choose another with --metrics"));
  }
}

}  // namespace lengthwise
