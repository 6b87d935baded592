// Between the protocol's inference messages and the core's types.
#ifndef LENGTHWISE_SERVER_GRPC_WIRE_H_
#define LENGTHWISE_SERVER_GRPC_WIRE_H_

#include <vector>

#include "absl/status/statusor.h"

#include "core/model/wire_request.h"
#include "proto/inference.pb.h"

namespace lengthwise {

bool HasText(const inference::ModelInferRequest& message);

// Checks all that the annotation does not. Unimplemented for extensions that we do not offer.
absl::StatusOr<WireRequest> ReadMessage(const inference::ModelInferRequest& message,
                                        const Signature& signature);

absl::Status WriteOutputs(std::vector<WireOutput> outputs, inference::ModelInferResponse& response);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_WIRE_H_
