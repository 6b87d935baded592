#include "serving/served_model.h"

#include <chrono>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "serving/load.h"
#include "spdlog/spdlog.h"

#include "core/base/status.h"

namespace lengthwise {
namespace {

constexpr Duration kFailureLogInterval = std::chrono::seconds(1);

}  // namespace

ServedModel::ServedModel(std::string title, std::shared_ptr<ModelMetrics> metrics,
                         OnBroken on_broken)
    : title_(std::move(title)), metrics_(std::move(metrics)), on_broken_(std::move(on_broken)) {}

absl::StatusOr<std::unique_ptr<ServedModel>> ServedModel::Load(
    const ModelFolder& folder, ModelSpec spec, RuntimeOptions options,
    std::shared_ptr<ModelMetrics> metrics, OnBroken on_broken) {
  auto served =
      absl::WrapUnique(new ServedModel(Title(folder), std::move(metrics), std::move(on_broken)));
  options.engine.observer = served.get();
  ABSL_ASSIGN_OR_RETURN(served->model_, LoadModel(folder, std::move(spec), options));
  return served;
}

void ServedModel::Close() {
  stopped_ = true;
  model_->engine().Close();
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

void ServedModel::Broke(const absl::Status& why) {
  stopped_ = true;
  on_broken_(About(title_, why));
}

}  // namespace lengthwise
