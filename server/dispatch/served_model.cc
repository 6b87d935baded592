#include "server/dispatch/served_model.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/status/status_macros.h"
#include "spdlog/spdlog.h"

#include "core/base/status.h"
#include "server/dispatch/repository.h"

namespace lengthwise {
namespace {

constexpr Duration kFailureLogInterval = std::chrono::seconds(1);

}  // namespace

ServedModel::ServedModel(const Listing& listing, OnBroken on_broken, Telemetry* telemetry)
    : name_(listing.name),
      version_(listing.version),
      metrics_(listing.metrics),
      on_broken_(std::move(on_broken)),
      telemetry_(telemetry) {}

absl::Status ServedModel::Load(const ModelFolder& folder, RuntimeOptions options,
                               const ModelLoader& loader) {
  title_ = Title(folder);
  options.engine.observer = this;
  ABSL_ASSIGN_OR_RETURN(loaded_, LoadFolder(folder, options, loader));
  return absl::OkStatus();
}

// It rises at once and falls slowly. Two threads may lose each other's update, which the next
// reply mends.
void ServedModel::NoteReplyBytes(double expected, int64_t actual) {
  constexpr double kDecay = 0.9;
  reply_factor_.store(std::max(static_cast<double>(actual) / expected, kDecay * reply_factor_),
                      std::memory_order_relaxed);
}

void ServedModel::Stop() {
  stopped_ = true;
  model().StopHolding();
}

// While one model replaces another, both queues count in the same series.
void ServedModel::QueueChanged(int64_t requests, int64_t rows) {
  metrics_->QueueGrew(requests - queued_requests_, rows - queued_rows_);
  queued_requests_ = requests;
  queued_rows_ = rows;
}

void ServedModel::BatchFailed(int64_t rows, const absl::Status& why) {
  metrics_->BatchFailed();
  // Callers can make a model fail as often as they like.
  const TimePoint now = std::chrono::steady_clock::now();
  if (now - failure_logged_at_.load() < kFailureLogInterval) return;
  failure_logged_at_ = now;
  spdlog::warn("{}: a batch of {} failed: {}", title_, rows, why.message());
}

std::optional<SpanId> ServedModel::TraceBatch(const BatchReport& report, absl::StatusCode code,
                                              std::span<const SpanId> requests) {
  // Only telemetry gives a request a span, so there is some.
  return telemetry_->Record({.model = name_,
                             .version = version_,
                             .report = report,
                             .code = code,
                             .ended = std::chrono::steady_clock::now(),
                             .requests = {requests.begin(), requests.end()}});
}

void ServedModel::Broke(const absl::Status& why) {
  stopped_ = true;
  on_broken_(About(title_, why));
}

}  // namespace lengthwise
