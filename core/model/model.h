// A model that is loaded, checked and warm: the one way to run a request.
#ifndef LENGTHWISE_CORE_MODEL_MODEL_H_
#define LENGTHWISE_CORE_MODEL_MODEL_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

#include "core/model/graphs.h"
#include "core/model/options.h"
#include "core/model/spec.h"
#include "core/rows/items.h"
#include "core/tasks/pipeline.h"

namespace lengthwise {

class Engine;

// Indices into a signature's outputs.
using OutputChoice = absl::InlinedVector<size_t, 2>;

OutputChoice AllOutputs(const Signature& signature);

struct InferenceRequest {
  Items items;  // At least one. They succeed or fail together.
  OutputChoice outputs;
  TimePoint deadline = kNever;
  int priority = kDefaultPriority;
  int64_t bytes = 0;                   // The memory that it holds while it waits.
  std::optional<uint64_t> dimensions;  // An embedding is cut to its first so many.
  std::optional<SpanId> span;          // If it is traced.

  // As in Demand.
  CallerId caller = 0;
  int64_t later_rows = 0;
  std::optional<RequestId> continues;

  Timings* timings = nullptr;  // If set, filled in before it is answered, even by an error.
};

// It owns its tensors, so any thread may encode it.
struct InferenceReply {
  ItemOutputs outputs;  // Those that were chosen.
  bool truncated = false;
  Timings timings;
};

// In bytes, before the model has run.
struct ReplySize {
  double expected = 0;
  double least = 0;
};

// Whether a model with a task gave NaN or infinity, which no embedding or score may have.
bool IsNotFinite(const absl::Status& status);

// What loading found out.
struct ModelFacts {
  std::filesystem::path module;
  std::string platform;         // "lengthwise_graph", "pytorch_aoti" or "pytorch_libtorch".
  std::string device;           // "cpu" or "cuda:0,1".
  std::string instruction_set;  // That a package's CPU kernels chose, if it has any.
  int workers = 1;
  int threads = 0;               // The most that a worker on the CPU gets.
  bool divides_threads = false;  // Whether the workers have that many between them.
  GraphFacts graphs;
  CheckReport check;
  Mixing mixing = Mixing::kPadded;
  bool shares_prefixes = false;  // Whether a request's rows compute what they begin with once.
  std::vector<std::string> warnings;
};

// Thread-safe. Its destructor waits for every answer and for its workers, so none may run it.
class Model {
 public:
  // What a loader makes of a ModelSpec. They may borrow its signature.
  struct Parts {
    TaskPipeline pipeline;
    ModelFacts facts;
    Pricing pricing;
    std::optional<LearnedCostModel> learned_costs;
    std::vector<Lane> lanes;
  };

  using Done = absl::AnyInvocable<void(absl::StatusOr<InferenceReply>) &&>;

  Model(ModelSpec spec, Parts parts, const RuntimeOptions& options);
  ~Model();

  // Does not wait. Calls `done` exactly once, on any thread and possibly before it returns, with
  // the reply, an error of Engine::Submit or CheckDimensions, or one for which IsNotFinite holds.
  // The tensors that the items borrow must last until then. `done` may hold up a worker, so it
  // should only hand the reply on.
  //
  // If the check has found the model repeatable, equal rows of the request run once.
  RequestId Submit(InferenceRequest request, Done done) const;

  // InvalidArgument, with the reason, if the model takes no text.
  absl::StatusOr<const Preprocessor*> preprocessor() const;

  // InvalidArgument unless the model makes embeddings that can be cut to that size.
  absl::Status CheckDimensions(uint64_t dimensions) const;

  // These are the engine's.
  void Cancel(RequestId request) const;
  void StopHolding() const;
  bool WantsSlices() const;
  int64_t BatchElements() const;

  const Signature& signature() const { return spec_.annotation.signature(); }
  const BatchingSpec& batching() const { return spec_.batching; }
  const TaskPipeline& pipeline() const { return pipeline_; }
  const Description& description() const { return pipeline_.description(); }
  const ModelFacts& facts() const { return facts_; }

 private:
  ModelSpec spec_;
  ModelFacts facts_;
  TaskPipeline pipeline_;
  std::unique_ptr<Engine> engine_;  // Last, so that it drains while the rest is whole.
};

// LoadModel (core/model/loading/loader.h), or in a test, something that needs no LibTorch.
using ModelLoader =
    std::function<absl::StatusOr<std::unique_ptr<Model>>(ModelSpec, const RuntimeOptions&)>;

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_MODEL_H_
