// The models of a server, by name and version.
#ifndef LENGTHWISE_SERVER_REPOSITORY_H_
#define LENGTHWISE_SERVER_REPOSITORY_H_

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "config/model_folder.h"
#include "core/runtime/model.h"
#include "server/metrics.h"

namespace lengthwise {

// Told when a model can never answer again.
using OnBroken = std::function<void(const absl::Status&)>;

// One version of one model, from before it loads. Thread-safe, but for Load.
class ServedModel final : private EngineObserver {
 public:
  ServedModel(ModelFolder folder, ModelSpec spec, prometheus::Registry& registry,
              OnBroken on_broken);
  ~ServedModel() override;

  absl::Status Load(RuntimeOptions options);

  const std::string& name() const { return folder_.name; }
  const std::string& version() const { return version_; }
  const Signature& signature() const { return spec_.annotation.signature(); }
  const BatchingSpec& batching() const { return spec_.batching; }
  ModelMetrics& metrics() { return metrics_; }
  const ModelMetrics& metrics() const { return metrics_; }

  // Unavailable while it loads.
  absl::StatusOr<const Model*> loaded() const;

  // Whether it has loaded, and neither broken nor been closed.
  bool ready() const { return loaded_ != nullptr && !stopped_; }

  // As Engine::Close.
  void Close();

 private:
  void QueueChanged(int64_t jobs, int64_t rows) override { metrics_.QueueChanged(jobs, rows); }
  void JobStarted(Duration waited) override { metrics_.RequestStarted(waited); }
  void BatchFinished(const BatchReport& report) override { metrics_.BatchFinished(report); }
  void BatchFailed(int64_t rows, const absl::Status& why) override;
  void Broke(const absl::Status& why) override;

  const ModelFolder folder_;
  const std::string version_;
  const ModelSpec spec_;
  const OnBroken on_broken_;
  ModelMetrics metrics_;
  std::atomic<TimePoint> failure_logged_at_ = TimePoint();
  std::atomic<bool> stopped_ = false;
  std::atomic<const Model*> loaded_ = nullptr;
  std::unique_ptr<Model> model_;
};

// The set of models is fixed once it is open, so finding one takes no lock.
class Repository {
 public:
  // Reads every model.yaml under `directory`, and loads nothing. `registry` must outlive it.
  static absl::StatusOr<std::unique_ptr<Repository>> Open(const std::filesystem::path& directory,
                                                          prometheus::Registry& registry,
                                                          const OnBroken& on_broken);

  // With no version, the highest that is ready, or else the highest. NotFound lists what there is.
  absl::StatusOr<ServedModel*> Find(std::string_view name, std::string_view version);

  // By name, then by version.
  std::deque<ServedModel>& models() { return models_; }

  // For requests that reach no model. Its labels are empty.
  ModelMetrics& unmatched() { return unmatched_; }

 private:
  explicit Repository(prometheus::Registry& registry) : unmatched_(registry, "", "") {}

  std::deque<ServedModel> models_;
  ModelMetrics unmatched_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_REPOSITORY_H_
