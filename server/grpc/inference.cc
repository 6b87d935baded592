#include "server/grpc/inference.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/base/catching.h"

namespace lengthwise {

Inference::Inference(Repository& repository, InFlight& in_flight,
                     const inference::ModelInferRequest& message,
                     inference::ModelInferResponse& response)
    : repository_(repository), in_flight_(in_flight), message_(message), response_(response) {}

void Inference::Start(TimePoint deadline, Done done) {
  arrived_ = std::chrono::steady_clock::now();
  done_ = std::move(done);
  absl::StatusOr<Demand> job = Catching([&] { return Prepare(deadline); });
  if (!job.ok()) return Finish(job.status());
  // The answer may let go of the model before Submit returns.
  const std::shared_ptr<ServedModel> served = listing_->served;
  served_ = served;
  ticket_ = served->model().engine().Submit(
      *job, [this](const absl::StatusOr<RowOutputs>& outputs, Timings) { Answer(outputs); });
}

void Inference::Cancel() {
  if (const auto served = served_.lock()) served->model().engine().Cancel(ticket_);
}

absl::StatusOr<Demand> Inference::Prepare(TimePoint deadline) {
  response_.set_id(message_.id());
  ABSL_ASSIGN_OR_RETURN(listing_,
                        repository_.Find(message_.model_name(), message_.model_version()));
  pass_ = in_flight_.Enter();
  if (!pass_) return absl::UnavailableError("the server is stopping; retry elsewhere");
  ABSL_ASSIGN_OR_RETURN(const Model* model, listing_->model());
  ABSL_ASSIGN_OR_RETURN(decoded_, Decoded::From(message_, model->signature()));
  ABSL_ASSIGN_OR_RETURN(request_, Request::Create(model->signature(), decoded_.tensors,
                                                  model->batching().max_request_rows));
  return Demand{
      .rows = request_->rows(),
      .bytes = decoded_.bytes,
      .deadline = decoded_.timeout ? std::min(deadline, arrived_ + *decoded_.timeout) : deadline,
      .priority = decoded_.priority};
}

void Inference::Answer(const absl::StatusOr<RowOutputs>& outputs) {
  if (!outputs.ok()) return Finish(outputs.status());
  Finish(Catching([&] {
    response_.set_model_name(listing_->name);
    response_.set_model_version(listing_->version);
    return EncodeOutputs(listing_->served->model().signature(), decoded_, *request_, *outputs,
                         response_);
  }));
}

void Inference::Finish(const absl::Status& status) {
  ModelMetrics& metrics = listing_ != nullptr ? *listing_->metrics : repository_.unmatched();
  metrics.RequestFinished(status.code(), std::chrono::steady_clock::now() - arrived_);
  listing_.reset();
  // The call may destroy this object.
  std::exchange(done_, nullptr)(status);
}

}  // namespace lengthwise
