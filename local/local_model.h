// A model in the caller's own process, with no server.
#ifndef LENGTHWISE_LOCAL_LOCAL_MODEL_H_
#define LENGTHWISE_LOCAL_LOCAL_MODEL_H_

#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

#include "config/load.h"

namespace lengthwise {

// It installs no signal handler, and leaves no setting of the process changed. Run requests through
// it with a LocalJob. Thread-safe.
class LocalModel {
 public:
  // `directory` is a model's folder, whose highest version is loaded. `batching` is as for
  // OverrideBatching. The calling thread runs the model while it loads.
  static absl::StatusOr<std::shared_ptr<const LocalModel>> Open(
      const std::filesystem::path& directory, RuntimeOptions options, const ModelLoader& loader,
      const std::string& batching = "");

  LocalModel(ModelFolder folder, LoadedFolder loaded)
      : folder_(std::move(folder)), loaded_(std::move(loaded)) {}

  const Model& model() const { return *loaded_.model; }
  const ModelFolder& folder() const { return folder_; }
  const std::string& fingerprint() const { return loaded_.fingerprint; }

 private:
  ModelFolder folder_;
  LoadedFolder loaded_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_LOCAL_LOCAL_MODEL_H_
