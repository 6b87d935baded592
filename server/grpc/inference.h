// One inference request, from its message to its answer, whether it came alone or on a stream.
#ifndef LENGTHWISE_SERVER_GRPC_INFERENCE_H_
#define LENGTHWISE_SERVER_GRPC_INFERENCE_H_

#include <memory>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "serving/in_flight.h"
#include "serving/repository.h"

#include "server/grpc/wire.h"

namespace lengthwise {

class Inference {
 public:
  using Done = absl::AnyInvocable<void(const absl::Status&) &&>;

  // All four must outlive this.
  Inference(Repository& repository, InFlight& in_flight,
            const inference::ModelInferRequest& message, inference::ModelInferResponse& response);

  // Validates and queues the request, without blocking. Calls `done` exactly once, on any thread
  // and possibly before it returns, and touches neither message afterwards. This must live until
  // both have happened, and counts as in flight until it is destroyed.
  void Start(TimePoint deadline, Done done);

  // Only after Start has returned. Harmless if the request has been answered.
  void Cancel();

 private:
  absl::StatusOr<Demand> Prepare(TimePoint deadline);
  void Answer(const absl::StatusOr<RowOutputs>& outputs);
  void Finish(const absl::Status& status);

  Repository& repository_;
  InFlight& in_flight_;
  const inference::ModelInferRequest& message_;
  inference::ModelInferResponse& response_;

  InFlight::Pass pass_;
  TimePoint arrived_;
  Done done_;
  // Keeps the model loaded until the answer, and no longer: a reply may wait on a slow reader.
  ListingPtr listing_;
  std::weak_ptr<ServedModel> served_;
  RequestId ticket_ = 0;
  Decoded decoded_;
  std::unique_ptr<Request> request_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_INFERENCE_H_
