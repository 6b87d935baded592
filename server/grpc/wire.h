// Between the protocol's inference messages and the core's types.
#ifndef LENGTHWISE_SERVER_GRPC_WIRE_H_
#define LENGTHWISE_SERVER_GRPC_WIRE_H_

#include <forward_list>
#include <optional>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "core/model/model.h"
#include "core/rows/stack.h"
#include "proto/inference.pb.h"

namespace lengthwise {

// What an inference message asks for. It borrows the message's bytes.
struct WireRequest {
  // Checks all that the annotation does not. Unimplemented for extensions that we do not offer.
  static absl::StatusOr<WireRequest> Read(const inference::ModelInferRequest& message,
                                          const Signature& signature);

  absl::InlinedVector<SentTensor, 3> tensors;
  OutputChoice outputs;  // In the order asked.
  std::optional<Duration> timeout;
  int priority = kDefaultPriority;
  std::forward_list<std::string> narrowed;  // 8 and 16-bit integers that came in 32-bit lists.
};

absl::Status EncodeOutputs(const Signature& signature, const OutputChoice& outputs,
                           const Stack& stack, InferenceReply reply,
                           inference::ModelInferResponse& response);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_WIRE_H_
