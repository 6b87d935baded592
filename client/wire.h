// Converts between the client's public structs and the protocol's messages.
#ifndef LENGTHWISE_CLIENT_WIRE_H_
#define LENGTHWISE_CLIENT_WIRE_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#include "lengthwise/client.h"
#include "proto/inference.pb.h"

namespace lengthwise::client {

// Fills an empty `message`. InvalidArgument if an input's bytes do not match its dims, or the
// request is too large to send.
absl::Status EncodeRequest(const InferRequest& request, inference::ModelInferRequest& message);

using Headers = std::vector<std::pair<std::string, std::string>>;

// InvalidArgument unless they are printable ASCII.
absl::StatusOr<Headers> EncodeHeaders(const InferRequest& request);

// Moves the tensors' bytes out of `reply`. Internal if it contradicts itself, or lacks an output
// that `request` names.
absl::StatusOr<InferReply> DecodeReply(const inference::ModelInferRequest& request,
                                       inference::ModelInferResponse& reply);

// InvalidArgument if a tensor's type is no DType, such as another server's BYTES.
absl::StatusOr<ModelInfo> DecodeModelInfo(const inference::ModelMetadataResponse& message);

std::vector<ModelState> DecodeModelStates(const inference::RepositoryIndexResponse& message);

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_WIRE_H_
