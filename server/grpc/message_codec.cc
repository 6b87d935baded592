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

Codec::Arrival MessageCodec::Measure() {
  return {.bytes = static_cast<int64_t>(buffer_.Length()),
          .work_bytes = ParsingWork(buffer_, *ModelInferRequest::descriptor(), limits_)};
}

absl::StatusOr<Codec::Envelope> MessageCodec::Open() {
  auto* const message = Arena::Create<ModelInferRequest>(&arena_);
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, Parse(buffer_, limits_, *message));
  message_ = message;
  ABSL_RETURN_IF_ERROR(allowed_);
  // Raw contents take their size on the wire. Typed ones grow, in the arena.
  const auto grown = static_cast<int64_t>(arena_.SpaceAllocated() - block_.size());
  return Envelope{.model = message->model_name(),
                  .version = message->model_version(),
                  .bytes = bytes + grown,
                  .has_text = HasText(*message)};
}

absl::StatusOr<Codec::Outline> MessageCodec::Inspect(const Model& model) {
  ABSL_ASSIGN_OR_RETURN(request_, ReadMessage(*message_, model.signature()));
  ABSL_ASSIGN_OR_RETURN(Slices slices, call_.Inspect(model, request_));
  return Outline{.slices = std::move(slices), .timeout = request_.timeout};
}

absl::StatusOr<InferenceRequest> MessageCodec::Decode(const Model& model, size_t slice) {
  return call_.Decode(model, request_, slice);
}

ReplySize MessageCodec::Weigh() const {
  ReplySize size = call_.Weigh(request_);
  size.expected += static_cast<double>(message_->id().size());
  return size;
}

absl::StatusOr<int64_t> MessageCodec::Collect(const Listing& listing, size_t slice,
                                              InferenceReply reply) {
  return call_.Collect(listing.served->model(), request_, slice, std::move(reply));
}

absl::StatusOr<int64_t> MessageCodec::Encode(const Listing& listing, const Summary& summary) {
  ModelStreamInferResponse& response = NewResponse();
  inference::ModelInferResponse& answer = *response.mutable_infer_response();
  answer.set_model_name(listing.name);
  answer.set_model_version(listing.version);
  if (summary.truncated) (*answer.mutable_parameters())["truncated"].set_bool_param(true);
  if (request_.wants_fingerprint)
    (*answer.mutable_parameters())["fingerprint"].set_string_param(listing.served->fingerprint());
  ABSL_ASSIGN_OR_RETURN(std::vector<WireOutput> outputs,
                        call_.Outputs(listing.served->model(), request_));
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
  call_ = WireCall();
  arena_.Reset();
  return written.ok() ? absl::OkStatus() : absl::InternalError(written.error_message());
}

}  // namespace lengthwise
