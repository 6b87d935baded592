#include "server/grpc/calls.h"

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "server/dispatch/stream_reactor.h"
#include "server/dispatch/unary_reactor.h"
#include "server/grpc/credentials.h"
#include "server/grpc/message_codec.h"

namespace lengthwise {
namespace {

using GenericContext = grpc::GenericCallbackServerContext;
using GenericReactor = grpc::ServerGenericBidiReactor;

// A status travels in metadata, where 8 KB is the limit and a byte may be escaped to three.
constexpr size_t kLongestStatusMessage = 2000;

constexpr std::string_view kInfer = "/inference.GRPCInferenceService/ModelInfer";
constexpr std::string_view kStreamInfer = "/inference.GRPCInferenceService/ModelStreamInfer";

Caller CallerOf(const GenericContext& context, std::string_view path,
                const Dispatcher& dispatcher) {
  Caller caller{.peer = std::hash<std::string>()(context.peer()), .route = path.substr(1)};
  if (dispatcher.has_telemetry()) {
    caller.traceparent = FindHeader(context, "traceparent").value_or("");
    caller.tracestate = FindHeader(context, "tracestate").value_or("");
  }
  const auto now = std::chrono::system_clock::now();
  if (context.deadline() < now + std::chrono::years(1)) {
    caller.deadline = std::chrono::steady_clock::now() + (context.deadline() - now);
  }
  return caller;
}

class UnaryCall final : public GenericReactor, public UnaryReactor {
 public:
  using UnaryReactor::UnaryReactor;

 private:
  void BeginRead() override { StartRead(&message_.buffer()); }

  void End(const absl::Status& status) override {
    if (!status.ok()) return Finish(ToGrpc(status));
    StartWriteAndFinish(&message_.buffer(), grpc::WriteOptions(), grpc::Status::OK);
  }

  void OnReadDone(bool ok) override {
    MessageRead(ok ? &message_ : nullptr, static_cast<int64_t>(message_.buffer().Length()));
  }
  void OnCancel() override { Cancel(); }
  void OnDone() override { delete this; }

  MessageCodec message_{/*on_stream=*/false};
};

class StreamCall final : public GenericReactor, public StreamReactor {
 public:
  StreamCall(const ServiceParts& parts, const GenericContext& context)
      : StreamReactor(parts.dispatcher, CallerOf(context, kStreamInfer, parts.dispatcher),
                      /*errors_end_it=*/FindHeader(context, "triton_grpc_error") == "true"),
        token_(parts.token),
        context_(context) {}

 private:
  void BeginRead() override {
    incoming_ = std::make_unique<MessageCodec>(/*on_stream=*/true);
    StartRead(&incoming_->buffer());
  }

  void BeginWrite(Codec& message, const absl::Status& status) override {
    auto& ours = static_cast<MessageCodec&>(message);
    if (!status.ok()) ours.EncodeError(status);
    StartWrite(&ours.buffer());
  }

  void End(const absl::Status& status) override { Finish(ToGrpc(status)); }

  // The token may have been withdrawn since the stream began.
  void OnReadDone(bool ok) override {
    incoming_->Admit(Authorize(token_, context_));
    MessageRead(ok ? std::move(incoming_) : nullptr);
  }
  void OnWriteDone(bool ok) override { MessageWritten(ok); }
  void OnCancel() override { Cancel(); }
  void OnDone() override { Release(); }

  const BearerToken& token_;
  const GenericContext& context_;
  std::unique_ptr<MessageCodec> incoming_;
};

class InferenceCalls final : public grpc::CallbackGenericService {
 public:
  explicit InferenceCalls(const ServiceParts& parts) : parts_(parts) {}

  // gRPC calls no reaction until this has returned.
  GenericReactor* CreateReactor(GenericContext* context) override {
    if (context->method() == kInfer) {
      auto* const call = new UnaryCall(parts_.dispatcher, parts_.intake,
                                       CallerOf(*context, kInfer, parts_.dispatcher));
      call->Start(Authorize(parts_.token, *context));
      return call;
    }
    if (context->method() != kStreamInfer) return CallbackGenericService::CreateReactor(context);
    const auto call = std::make_shared<StreamCall>(parts_, *context);
    call->Start(Authorize(parts_.token, *context));
    return call.get();
  }

 private:
  const ServiceParts parts_;
};

}  // namespace

grpc::Status ToGrpc(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kLongestStatusMessage))};
}

std::unique_ptr<grpc::CallbackGenericService> MakeInferenceCalls(const ServiceParts& parts) {
  return std::make_unique<InferenceCalls>(parts);
}

}  // namespace lengthwise
