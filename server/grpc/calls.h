// The gRPC reactors that carry inferences. Each deletes itself when its call is over.
#ifndef LENGTHWISE_SERVER_GRPC_CALLS_H_
#define LENGTHWISE_SERVER_GRPC_CALLS_H_

#include "absl/status/status.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/server_callback.h"
#include "serving/in_flight.h"
#include "serving/repository.h"

#include "proto/inference.pb.h"

namespace lengthwise {

using StreamReactor =
    grpc::ServerBidiReactor<inference::ModelInferRequest, inference::ModelStreamInferResponse>;

// The one place where our statuses become gRPC's.
grpc::Status ToGrpc(const absl::Status& status);

grpc::ServerUnaryReactor* StartUnaryCall(Repository& repository, InFlight& in_flight,
                                         const grpc::CallbackServerContext& context,
                                         const inference::ModelInferRequest& request,
                                         inference::ModelInferResponse& response);

// A stream's requests batch with everyone's, and are answered in order. If `refusal` is an error,
// the stream ends with it at once.
StreamReactor* StartStreamCall(Repository& repository, InFlight& in_flight,
                               const grpc::CallbackServerContext& context,
                               const absl::Status& refusal);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_CALLS_H_
