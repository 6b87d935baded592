#include "server/grpc/message_codec.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "grpcpp/impl/proto_utils.h"

#include "core/base/status.h"
#include "server/dispatch/repository.h"

namespace lengthwise {

using google::protobuf::Arena;
using inference::ModelInferRequest;
using inference::ModelStreamInferResponse;

absl::StatusOr<Codec::Envelope> MessageCodec::Open() {
  const auto bytes = static_cast<int64_t>(buffer_.Length());
  auto* const message = Arena::Create<ModelInferRequest>(&arena_);
  if (!grpc::SerializationTraits<ModelInferRequest>::Deserialize(&buffer_, message).ok()) {
    return Invalid("the message is not a ModelInferRequest, or has text that is not UTF-8");
  }
  message_ = message;
  ABSL_RETURN_IF_ERROR(allowed_);
  // Raw contents take their size on the wire. Typed ones grow, in the arena.
  const auto grown = static_cast<int64_t>(arena_.SpaceAllocated() - block_.size());
  return Envelope{.model = message->model_name(),
                  .version = message->model_version(),
                  .bytes = bytes + grown,
                  .has_text = HasText(*message)};
}

absl::StatusOr<Codec::Decoded> MessageCodec::Decode(const Model& model) {
  ABSL_ASSIGN_OR_RETURN(request_, ReadMessage(*message_, model.signature()));
  ABSL_ASSIGN_OR_RETURN(Decoded decoded, call_.Decode(model, request_));
  decoded.reply_bytes += static_cast<double>(message_->id().size());
  return decoded;
}

absl::StatusOr<int64_t> MessageCodec::Encode(const Listing& listing, InferenceReply reply) {
  ModelStreamInferResponse& response = NewResponse();
  inference::ModelInferResponse& answer = *response.mutable_infer_response();
  answer.set_model_name(listing.name);
  answer.set_model_version(listing.version);
  if (reply.truncated) (*answer.mutable_parameters())["truncated"].set_bool_param(true);
  if (request_.wants_fingerprint)
    (*answer.mutable_parameters())["fingerprint"].set_string_param(listing.served->fingerprint());
  ABSL_ASSIGN_OR_RETURN(std::vector<WireOutput> outputs,
                        call_.Outputs(listing.served->model(), request_, std::move(reply)));
  ABSL_RETURN_IF_ERROR(WriteOutputs(std::move(outputs), answer));
  ABSL_RETURN_IF_ERROR(Serialize(response));
  return static_cast<int64_t>(buffer_.Length());
}

void MessageCodec::EncodeError(const absl::Status& error) {
  ModelStreamInferResponse& response = NewResponse();
  response.set_error_message(error.ToString(absl::StatusToStringMode::kWithNoExtraData));
  Serialize(response).IgnoreError();
}

ModelStreamInferResponse& MessageCodec::NewResponse() {
  auto& response = *Arena::Create<ModelStreamInferResponse>(&arena_);
  inference::ModelInferResponse& reply = *response.mutable_infer_response();
  if (message_ != nullptr) reply.set_id(message_->id());
  if (on_stream_) (*reply.mutable_parameters())["triton_final_response"].set_bool_param(true);
  return response;
}

// Only the bytes are kept, since they may wait long for a slow reader.
absl::Status MessageCodec::Serialize(ModelStreamInferResponse& response) {
  using Message = google::protobuf::MessageLite;
  buffer_.Clear();
  bool owns = false;
  const grpc::Status written = grpc::SerializationTraits<Message>::Serialize(
      on_stream_ ? static_cast<const Message&>(response) : response.infer_response(), &buffer_,
      &owns);
  message_ = nullptr;
  request_ = WireRequest();
  arena_.Reset();
  return written.ok() ? absl::OkStatus() : absl::InternalError(written.error_message());
}

}  // namespace lengthwise
