// One ModelInferRequest, from the bytes that came to the bytes of its reply.
#ifndef LENGTHWISE_SERVER_GRPC_MESSAGE_CODEC_H_
#define LENGTHWISE_SERVER_GRPC_MESSAGE_CODEC_H_

#include <array>
#include <cstddef>
#include <utility>

#include "google/protobuf/arena.h"
#include "grpcpp/support/byte_buffer.h"

#include "server/dispatch/codec.h"
#include "server/dispatch/memory_budget.h"
#include "server/grpc/parsing.h"
#include "server/grpc/wire.h"
#include "server/net/roster.h"

namespace lengthwise {

class MessageCodec final : public Codec {
 public:
  // On a stream, the reply is a ModelStreamInferResponse.
  MessageCodec(const MemoryBudget& budget, bool on_stream)
      : limits_{.message_bytes = budget.max_message_bytes,
                .growth_bytes = budget.most_whole_bytes()},
        on_stream_(on_stream) {}

  // The request until Open, and the reply after Encode or EncodeError.
  grpc::ByteBuffer& buffer() { return buffer_; }

  // An error in `allowed` makes Open fail with it. `busy` lasts as long as the codec.
  void Admit(const absl::Status& allowed, Roster::Busy busy) {
    allowed_ = allowed;
    busy_ = std::move(busy);
  }

  Arrival Measure() override;
  absl::StatusOr<Envelope> Open() override;
  absl::StatusOr<Outline> Inspect(const Model& model) override;
  absl::StatusOr<InferenceRequest> Decode(const Model& model, size_t slice) override;
  ReplySize Weigh() const override;
  absl::StatusOr<int64_t> Collect(const Listing& listing, size_t slice,
                                  InferenceReply reply) override;
  absl::StatusOr<int64_t> Encode(const Listing& listing, const Summary& summary) override;

  // On a stream, an error is a reply too.
  void EncodeError(const absl::Status& error);

 private:
  inference::ModelStreamInferResponse& NewResponse();
  absl::Status Serialize(inference::ModelStreamInferResponse& response);

  const ParseLimits limits_;
  const bool on_stream_;
  Roster::Busy busy_;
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
