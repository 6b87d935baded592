// From the bytes of a request to its message, within limits. gRPC would inflate and parse anything.
#ifndef LENGTHWISE_SERVER_GRPC_PARSING_H_
#define LENGTHWISE_SERVER_GRPC_PARSING_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/byte_buffer.h"

namespace lengthwise {

struct ParseLimits {
  int64_t message_bytes = 0;  // As it came, and once inflated.
  int64_t growth_bytes = 0;   // What it may take beyond that, once parsed.
};

// About how much memory Parse will touch. It takes little time, whatever the message.
int64_t ParsingWork(grpc::ByteBuffer& bytes, const google::protobuf::Descriptor& type,
                    const ParseLimits& limits);

// Empties `bytes`, and returns their size once inflated.
absl::StatusOr<int64_t> Parse(grpc::ByteBuffer& bytes, const ParseLimits& limits,
                              google::protobuf::Message& message);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_PARSING_H_
