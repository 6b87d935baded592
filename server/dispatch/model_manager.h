// Loads, replaces and unloads models while calls go on.
#ifndef LENGTHWISE_SERVER_DISPATCH_MODEL_MANAGER_H_
#define LENGTHWISE_SERVER_DISPATCH_MODEL_MANAGER_H_

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "config/settings.h"
#include "server/dispatch/memory_budget.h"
#include "server/dispatch/repository.h"

namespace lengthwise {

// Owns the models, and publishes them in a Repository. A new model is loaded, checked and warm
// before any call can find it, and an old one is freed once its last call has been answered.
//
// Its methods take seconds, and are for one thread at a time unless they say otherwise.
class ModelManager {
 public:
  // `settings`, `repository` and any `telemetry` must outlive it.
  ModelManager(std::filesystem::path directory, const Settings& settings, Repository& repository,
               ModelLoader loader, OnBroken on_broken, Telemetry* telemetry = nullptr);

  // Reads every model.yaml, and lists the models as loading. Returns the budget that the settings
  // and their largest request call for.
  absl::StatusOr<MemoryBudget> ScanRepository();

  // Loads what ScanRepository found, up to the first failure.
  absl::Status LoadScanned();

  // Makes what is served match the folder: for the model `name`, or for all. It loads the versions
  // that are new or whose files have changed, then unloads those that are gone. If any version of a
  // model fails to load, none of that model is unloaded. Returns the first failure.
  //
  // `name` is only compared with the names in the folder, so it cannot lead outside it.
  absl::Status Reload(std::optional<std::string_view> name);

  absl::Status Unload(std::string_view name);

  // Starts no more loads. One that is under way cannot be interrupted. Both are thread-safe.
  void Abandon() { abandoned_ = true; }
  bool loading() const { return loading_; }

 private:
  // A model that calls can reach only through a lease, which tells when all of them are done.
  struct Leased {
    std::unique_ptr<ServedModel> model;
    std::future<void> lease_ended;
  };

  struct Entry {
    Listing listing;
    Leased leased;
  };

  // What the folder holds under one name.
  struct Found {
    std::vector<ModelFolder> versions;
    absl::Status fault;
  };

  absl::StatusOr<std::map<std::string, Found>> Scan(std::optional<std::string_view> only);
  absl::Status ReloadModel(const std::string& name, const Found& found);
  absl::Status Refresh(const ModelFolder& folder);
  absl::Status LoadIfChanged(const ModelFolder& folder, Entry& entry);
  void Record(const ModelId& id, const absl::Status& outcome);
  void Withdraw(const ModelId& id);
  static void Retire(Leased leased);

  Entry& EntryOf(const ModelId& id);
  std::vector<ModelId> IdsOf(std::string_view name) const;

  const std::filesystem::path directory_;
  const Settings& settings_;
  Repository& repository_;
  const ModelLoader loader_;
  const OnBroken on_broken_;
  Telemetry* const telemetry_;
  FoundModels scanned_;  // At the start.
  bool nested_ = false;
  int64_t message_limit_ = 0;
  std::map<ModelId, Entry> entries_;
  std::atomic<bool> abandoned_ = false;
  std::atomic<bool> loading_ = false;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_MODEL_MANAGER_H_
