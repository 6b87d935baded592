// One ModelInferRequest, from the bytes that came to the bytes of its reply.
#ifndef LENGTHWISE_SERVER_GRPC_MESSAGE_CODEC_H_
#define LENGTHWISE_SERVER_GRPC_MESSAGE_CODEC_H_

#include <array>
#include <cstddef>

#include "google/protobuf/arena.h"
#include "grpcpp/support/byte_buffer.h"

#include "server/dispatch/codec.h"
#include "server/grpc/wire.h"

namespace lengthwise {

class MessageCodec final : public Codec {
 public:
  // On a stream, the reply is a ModelStreamInferResponse.
  explicit MessageCodec(bool on_stream) : on_stream_(on_stream) {}

  // The request until Open, and the reply after Encode or EncodeError.
  grpc::ByteBuffer& buffer() { return buffer_; }

  // An error makes Open fail with it.
  void Admit(const absl::Status& allowed) { allowed_ = allowed; }

  absl::StatusOr<Envelope> Open() override;
  absl::StatusOr<Decoded> Decode(const Model& model) override;
  absl::StatusOr<int64_t> Encode(const Listing& listing, InferenceReply reply) override;

  // On a stream, an error is a reply too.
  void EncodeError(const absl::Status& error);

 private:
  inference::ModelStreamInferResponse& NewResponse();
  absl::Status Serialize(inference::ModelStreamInferResponse& response);

  const bool on_stream_;
  absl::Status allowed_;
  grpc::ByteBuffer buffer_;

  // One allocation for the many small parts of both messages.
  alignas(std::max_align_t) std::array<char, 2048> block_;
  google::protobuf::Arena arena_{block_.data(), block_.size()};

  inference::ModelInferRequest* message_ = nullptr;
  WireRequest request_;
  WireCall call_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_MESSAGE_CODEC_H_
