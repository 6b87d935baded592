// A model that has loaded, with what it reports to the log and the metrics.
#ifndef LENGTHWISE_SERVING_SERVED_MODEL_H_
#define LENGTHWISE_SERVING_SERVED_MODEL_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "serving/metrics.h"

#include "config/model_folder.h"
#include "core/runtime/model.h"

namespace lengthwise {

// Told when a model can never answer again.
using OnBroken = std::function<void(const absl::Status&)>;

// Thread-safe. Its destructor joins the model's threads, so none of them may run it.
class ServedModel final : private EngineObserver {
 public:
  static absl::StatusOr<std::unique_ptr<ServedModel>> Load(const ModelFolder& folder,
                                                           ModelSpec spec, RuntimeOptions options,
                                                           std::shared_ptr<ModelMetrics> metrics,
                                                           OnBroken on_broken);

  const Model& model() const { return *model_; }

  // Whether it has neither broken nor been closed.
  bool ready() const { return !stopped_; }

  // As Engine::Close.
  void Close();

 private:
  ServedModel(std::string title, std::shared_ptr<ModelMetrics> metrics, OnBroken on_broken);

  void QueueChanged(int64_t requests, int64_t rows) override;
  void RequestStarted(Duration waited) override { metrics_->RequestStarted(waited); }
  void BatchFinished(const BatchReport& report) override { metrics_->BatchFinished(report); }
  void BatchFailed(int64_t rows, const absl::Status& why) override;
  void Broke(const absl::Status& why) override;

  const std::string title_;
  const std::shared_ptr<ModelMetrics> metrics_;
  const OnBroken on_broken_;
  int64_t queued_requests_ = 0;  // The engine's lock guards these two.
  int64_t queued_rows_ = 0;
  std::atomic<TimePoint> failure_logged_at_ = TimePoint();
  std::atomic<bool> stopped_ = false;
  std::unique_ptr<Model> model_;  // Last, since it reports to the rest until it has drained.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVING_SERVED_MODEL_H_
