// A model that has loaded, with what it reports to the log and the metrics.
#ifndef LENGTHWISE_SERVER_DISPATCH_SERVED_MODEL_H_
#define LENGTHWISE_SERVER_DISPATCH_SERVED_MODEL_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "config/load.h"
#include "server/dispatch/metrics.h"
#include "server/dispatch/telemetry.h"

namespace lengthwise {

// Told when a model can never answer again.
using OnBroken = std::function<void(const absl::Status&)>;

// Thread-safe. Its destructor joins the model's threads, so none of them may run it.
class ServedModel final : private EngineObserver {
 public:
  // `telemetry` may be null.
  ServedModel(const Listing& listing, OnBroken on_broken, Telemetry* telemetry);

  // Call once, before anything else.
  absl::Status Load(const ModelFolder& folder, RuntimeOptions options, const ModelLoader& loader);

  const Model& model() const { return *loaded_.model; }
  const std::vector<FileStamp>& stamps() const { return loaded_.stamps; }
  const std::string& fingerprint() const { return loaded_.fingerprint; }

  // What a reply that a codec expects to take `bytes` will really take, going by recent ones.
  double CorrectReplyBytes(double bytes) const { return bytes * reply_factor_; }
  void NoteReplyBytes(double expected, int64_t actual);

  // Whether it has neither broken nor been stopped.
  bool ready() const { return !stopped_; }

  // It is no longer ready, and runs what it has without waiting for more.
  void Stop();

 private:
  void QueueChanged(int64_t requests, int64_t rows) override;
  void RequestStarted(Duration waited) override { metrics_->RequestStarted(waited); }
  void BatchFinished(const BatchReport& report) override { metrics_->BatchFinished(report); }
  void BatchFailed(int64_t rows, const absl::Status& why) override;
  std::optional<SpanId> TraceBatch(const BatchReport& report, absl::StatusCode code,
                                   std::span<const SpanId> requests) override;
  void Broke(const absl::Status& why) override;

  const std::string name_;
  const std::string version_;
  std::string title_;
  const std::shared_ptr<ModelMetrics> metrics_;
  const OnBroken on_broken_;
  Telemetry* const telemetry_;
  int64_t queued_requests_ = 0;  // The engine's lock guards these two.
  int64_t queued_rows_ = 0;
  std::atomic<TimePoint> failure_logged_at_ = TimePoint();
  std::atomic<bool> stopped_ = false;
  std::atomic<double> reply_factor_ = 1;
  LoadedFolder loaded_;  // Last, since it reports to the rest until it has drained.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_SERVED_MODEL_H_
