#include "core/model/model.h"

#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

#include "core/base/catching.h"
#include "core/base/status.h"
#include "core/engine/engine.h"
#include "core/rows/distinct.h"

namespace lengthwise {
namespace {

constexpr std::string_view kNotFinitePayload = "lengthwise/not_finite";

absl::Status NotFinite(size_t item) {
  absl::Status status = absl::InternalError(
      absl::StrCat("the model's answer to item ", item, " has NaN or infinity in it"));
  status.SetPayload(kNotFinitePayload, absl::Cord());
  return status;
}

void CutEmbedding(uint64_t dimensions, HostTensor& embedding) {
  embedding.dims = {static_cast<int64_t>(dimensions)};
  embedding.bytes.resize(dimensions * DTypeBytes(embedding.dtype));
}

// Null if the rows are to run as they are, which they also can when memory is short.
std::unique_ptr<const DistinctRows> DistinctRowsOf(const Items& items, const ModelFacts& facts) {
  std::unique_ptr<const DistinctRows> distinct;
  if (items.rows().size() < 2 || !facts.check.Repeats()) return distinct;
  IgnoringErrors([&] {
    distinct =
        std::make_unique<DistinctRows>(items.signature(), items.rows(), facts.shares_prefixes);
  });
  return distinct;
}

absl::StatusOr<InferenceReply> MakeReply(const InferenceRequest& request, const RowOutputs& outputs,
                                         const Timings& timings, bool has_task) {
  const Items& items = request.items;
  InferenceReply reply{.truncated = items.truncated(), .timings = timings};
  for (const size_t output : request.outputs) {
    auto& tensors = reply.outputs.emplace_back();
    tensors.reserve(items.size());
    for (size_t item = 0, row = 0; item < items.size(); row += items.RowsOf(item++).size()) {
      ABSL_ASSIGN_OR_RETURN(tensors.emplace_back(), items.Output(item, output, outputs, row));
      if (request.dimensions && output == 0) CutEmbedding(*request.dimensions, tensors.back());
      if (has_task && !IsFinite(tensors.back())) return NotFinite(items.first() + item);
    }
  }
  return reply;
}

}  // namespace

bool IsNotFinite(const absl::Status& status) {
  return status.GetPayload(kNotFinitePayload).has_value();
}

OutputChoice AllOutputs(const Signature& signature) {
  OutputChoice outputs(signature.outputs.size());
  std::iota(outputs.begin(), outputs.end(), 0);
  return outputs;
}

Model::Model(ModelSpec spec, Parts parts, const RuntimeOptions& options)
    : spec_(std::move(spec)), facts_(std::move(parts.facts)), pipeline_(std::move(parts.pipeline)) {
  const std::span<const std::string> labels = signature().input_length_names();
  PolicySpec policy{.rules = {.labels = {labels.begin(), labels.end()},
                              .batching = spec_.batching,
                              .mixing = facts_.mixing,
                              .cpu_workers = facts_.device == "cpu" ? facts_.workers : 0},
                    .pricing = std::move(parts.pricing),
                    .learned_costs = std::move(parts.learned_costs),
                    .max_queue_bytes = options.max_queue_bytes};
  engine_ = std::make_unique<Engine>(std::move(policy), std::move(parts.lanes), options.engine);
}

Model::~Model() = default;

RequestId Model::Submit(InferenceRequest request, Done done) const {
  if (absl::Status fits =
          request.dimensions ? CheckDimensions(*request.dimensions) : absl::OkStatus();
      !fits.ok()) {
    std::move(done)(std::move(fits));
    return 0;
  }
  auto held = std::make_unique<const InferenceRequest>(std::move(request));
  std::unique_ptr<const DistinctRows> distinct = DistinctRowsOf(held->items, facts_);
  const Demand demand{.rows = distinct ? distinct->rows() : held->items.rows(),
                      .bytes = held->bytes,
                      .deadline = held->deadline,
                      .priority = held->priority,
                      .span = held->span,
                      .caller = held->caller,
                      .later_rows = held->later_rows,
                      .continues = held->continues};
  auto reply = [held = std::move(held), distinct = std::move(distinct), done = std::move(done),
                has_task = pipeline_.own_task().has_value()](
                   const absl::StatusOr<RowOutputs>& outputs, Timings timings) mutable {
    if (held->timings != nullptr) *held->timings = timings;
    std::move(done)(Catching([&]() -> absl::StatusOr<InferenceReply> {
      ABSL_RETURN_IF_ERROR(outputs.status());
      if (!distinct) return MakeReply(*held, *outputs, timings, has_task);
      return MakeReply(*held, distinct->Spread(*outputs), timings, has_task);
    }));
  };
  return engine_->Submit(demand, std::move(reply));
}

absl::StatusOr<const Preprocessor*> Model::preprocessor() const {
  ABSL_RETURN_IF_ERROR(pipeline_.preprocessor().status());
  return &*pipeline_.preprocessor();
}

absl::Status Model::CheckDimensions(uint64_t dimensions) const {
  const std::vector<LeafAxis>& axes = signature().outputs.front().item_axes;
  if (pipeline_.own_task() != Task::kEmbed || axes.size() != 1 ||
      axes[0].kind != Axis::Kind::kFixed || signature().windowed >= 0) {
    return Invalid("dimensions is for a model that makes one embedding of each item; leave it out");
  }
  if (dimensions >= 1 && std::cmp_less_equal(dimensions, axes[0].size)) return absl::OkStatus();
  return Invalid("dimensions must be from 1 to %d, got %d", axes[0].size, dimensions);
}

void Model::Cancel(RequestId request) const { engine_->Cancel(request); }
void Model::StopHolding() const { engine_->StopHolding(); }
bool Model::WantsSlices() const { return engine_->WantsSlices(); }
int64_t Model::BatchElements() const { return engine_->BatchElements(); }

}  // namespace lengthwise
