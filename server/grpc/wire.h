// Between the protocol's inference messages and the core's types.
#ifndef LENGTHWISE_SERVER_GRPC_WIRE_H_
#define LENGTHWISE_SERVER_GRPC_WIRE_H_

#include <cstdint>
#include <forward_list>
#include <optional>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "core/grouping/batching.h"
#include "core/rows/request.h"
#include "core/scheduling/demand.h"
#include "proto/inference.pb.h"

namespace lengthwise {

// What an inference message asks for. It borrows the message's bytes.
struct Decoded {
  // Checks all that the annotation does not. Unimplemented for extensions that we do not offer.
  static absl::StatusOr<Decoded> From(const inference::ModelInferRequest& message,
                                      const Signature& signature);

  absl::InlinedVector<SentTensor, 3> tensors;
  absl::InlinedVector<size_t, 2> outputs;  // Which of the signature's to send, in the order asked.
  std::optional<Duration> timeout;
  int priority = kDefaultPriority;
  int64_t bytes = 0;
  std::forward_list<std::string> narrowed;  // 8 and 16-bit integers that came in 32-bit lists.
};

absl::Status EncodeOutputs(const Signature& signature, const Decoded& decoded,
                           const Request& request, const RowOutputs& outputs,
                           inference::ModelInferResponse& response);

// A bound on the size of a legal request's message. Where the annotation sets none, a generous
// guess.
int64_t LargestRequestBytes(const Signature& signature, const BatchingSpec& batching);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_WIRE_H_
