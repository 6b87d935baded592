// The models of a server, by name and version.
#ifndef LENGTHWISE_SERVER_DISPATCH_REPOSITORY_H_
#define LENGTHWISE_SERVER_DISPATCH_REPOSITORY_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "core/base/mutex.h"
#include "server/dispatch/metrics.h"
#include "server/dispatch/served_model.h"

namespace lengthwise {

struct ModelId {
  auto operator<=>(const ModelId&) const = default;

  std::string name;
  std::optional<int64_t> version;  // Unset for a folder in which none could be found.
};

// One version of one model, at one moment. Whoever holds it keeps that model loaded.
struct Listing {
  enum class State : uint8_t { kLoading, kServing, kFailed, kUnloading, kUnloaded };

  // A new one, in the state kLoading.
  explicit Listing(const ModelId& id);

  bool ready() const { return served != nullptr && served->ready(); }

  // The error says why it is not serving.
  absl::StatusOr<const Model*> model() const;

  std::string name;
  std::string version;
  std::vector<std::string> other_names;  // Its source's name, and its aliases.
  State state = State::kLoading;
  std::string failure;  // Of its latest load. A model that failed to be replaced serves on.
  std::shared_ptr<ModelMetrics> metrics;
  std::shared_ptr<ServedModel> served;  // Set in the state kServing.
};

using ListingPtr = std::shared_ptr<const Listing>;

// What calls can see. A ModelManager changes it. Thread-safe, and never blocks for long.
class Repository {
 public:
  // `name` is a folder's, or else one of `other_names`, which means only the versions that have it.
  // It may end in ":VERSION". With no version, the highest that is ready, or else the highest.
  // NotFound lists what there is.
  absl::StatusOr<ListingPtr> Find(std::string_view name, std::string_view version) const;

  // By name, then by version.
  std::vector<ListingPtr> All() const;

  // Each takes effect for the next Find.
  void Publish(const ModelId& id, Listing listing);
  void Remove(const ModelId& id);

  // For requests that reach no model. Its labels are empty.
  ModelMetrics& unmatched() { return unmatched_; }

 private:
  using Versions = absl::InlinedVector<const ListingPtr*, 4>;

  Versions Named(std::string_view name) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status NoSuchModel(std::string_view name) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable Mutex mutex_;
  std::map<ModelId, ListingPtr> listings_ ABSL_GUARDED_BY(mutex_);
  ModelMetrics unmatched_{"", ""};
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_REPOSITORY_H_
