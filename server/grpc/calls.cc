#include "server/grpc/calls.h"

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"

#include "server/dispatch/stream_reactor.h"
#include "server/dispatch/unary_reactor.h"
#include "server/grpc/credentials.h"
#include "server/grpc/message_codec.h"
#include "server/grpc/open_streams.h"
#include "server/grpc/service.h"

namespace lengthwise {
namespace {

using GenericContext = grpc::GenericCallbackServerContext;
using GenericReactor = grpc::ServerGenericBidiReactor;

// A status travels in metadata, where 8 KB is the limit and a byte may be escaped to three.
constexpr size_t kLongestStatusMessage = 2000;

constexpr std::string_view kInfer = "/inference.GRPCInferenceService/ModelInfer";
constexpr std::string_view kStreamInfer = "/inference.GRPCInferenceService/ModelStreamInfer";

// Its peer is like "ipv4:10.0.0.1:40000".
struct Remote {
  explicit Remote(const GenericContext& context) : name(context.peer()), colon(name.rfind(':')) {}

  std::string_view host() const { return std::string_view(name).substr(0, colon); }
  uint16_t port() const {
    uint32_t number = 0;
    return absl::SimpleAtoi(std::string_view(name).substr(colon + 1), &number) ? number : 0;
  }

  std::string name;
  size_t colon;
};

Caller CallerOf(const GenericContext& context, const Remote& remote, std::string_view path,
                const Dispatcher& dispatcher) {
  const std::string forwarded =
      JoinHeaders(context, "forwarded") + JoinHeaders(context, "x-forwarded-for");
  Caller caller{.peer = PeerOf(std::hash<std::string>()(remote.name), remote.host(), forwarded),
                .route = path.substr(1)};
  if (dispatcher.has_telemetry())
    caller.NoteTraceHeaders([&](const char* name) { return JoinHeaders(context, name); });
  const auto now = std::chrono::system_clock::now();
  if (context.deadline() < now + std::chrono::years(1)) {
    caller.deadline = std::chrono::steady_clock::now() + (context.deadline() - now);
  }
  return caller;
}

class UnaryCall final : public GenericReactor, public UnaryReactor {
 public:
  UnaryCall(const ServiceParts& parts, const GenericContext& context, const Remote& remote,
            Roster& roster)
      : UnaryReactor(parts.dispatcher, parts.intake,
                     CallerOf(context, remote, kInfer, parts.dispatcher)),
        roster_(roster),
        remote_port_(remote.port()),
        message_(parts.dispatcher.budget(), /*on_stream=*/false) {}

 private:
  void BeginRead() override { StartRead(&message_.buffer()); }

  void End(const absl::Status& status) override {
    if (!status.ok()) return Finish(ToGrpc(status));
    StartWriteAndFinish(&message_.buffer(), grpc::WriteOptions(), grpc::Status::OK);
  }

  void OnReadDone(bool ok) override {
    message_.Admit(absl::OkStatus(), roster_.MarkBusy(remote_port_));
    MessageRead(ok ? &message_ : nullptr, static_cast<int64_t>(message_.buffer().Length()));
  }
  void OnCancel() override { Cancel(); }
  void OnDone() override { delete this; }

  Roster& roster_;
  const uint16_t remote_port_;
  MessageCodec message_;
};

class StreamCall final : public GenericReactor, public StreamReactor {
 public:
  StreamCall(const ServiceParts& parts, const GenericContext& context, const Remote& remote,
             Roster& roster, OpenStreams& streams)
      : StreamReactor(parts.dispatcher, CallerOf(context, remote, kStreamInfer, parts.dispatcher),
                      /*errors_end_it=*/FindHeader(context, "triton_grpc_error") == "true"),
        parts_(parts),
        context_(context),
        roster_(roster),
        remote_port_(remote.port()),
        streams_(streams) {}

  void Open() {
    const absl::Status allowed = Authorize(parts_.token, context_);
    Start(allowed.ok() ? streams_.Enter(entry_) : allowed);
  }

 private:
  void BeginRead() override {
    incoming_ = std::make_unique<MessageCodec>(parts_.dispatcher.budget(), /*on_stream=*/true);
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
    entry_.used = true;
    incoming_->Admit(Authorize(parts_.token, context_), roster_.MarkBusy(remote_port_));
    MessageRead(ok ? std::move(incoming_) : nullptr);
  }
  void OnWriteDone(bool ok) override { MessageWritten(ok); }
  void OnCancel() override { Cancel(); }
  void OnDone() override {
    streams_.Leave(entry_);
    Release();
  }

  const ServiceParts& parts_;
  const GenericContext& context_;
  Roster& roster_;
  const uint16_t remote_port_;
  OpenStreams& streams_;
  OpenStreams::Entry entry_{.stream = this};
  std::unique_ptr<MessageCodec> incoming_;
};

class InferenceCalls final : public grpc::CallbackGenericService {
 public:
  InferenceCalls(const ServiceParts& parts, Roster& roster)
      : parts_(parts),
        roster_(roster),
        streams_(parts.dispatcher.budget().most_grpc_streams(), parts.dispatcher.limits()) {}

  // gRPC calls no reaction until this has returned.
  GenericReactor* CreateReactor(GenericContext* context) override {
    const Remote remote(*context);
    if (context->method() == kInfer) {
      auto* const call = new UnaryCall(parts_, *context, remote, roster_);
      call->Start(Authorize(parts_.token, *context));
      return call;
    }
    if (context->method() == kStreamInfer) {
      const auto call = std::make_shared<StreamCall>(parts_, *context, remote, roster_, streams_);
      call->Open();
      return call.get();
    }
    GenericReactor* const query = StartQuery(parts_, *context);
    return query != nullptr ? query : CallbackGenericService::CreateReactor(context);
  }

 private:
  const ServiceParts parts_;
  Roster& roster_;
  OpenStreams streams_;
};

}  // namespace

grpc::Status ToGrpc(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  // It is the code of gRPC's own limit.
  return {
      IsTooLarge(status) ? grpc::RESOURCE_EXHAUSTED : static_cast<grpc::StatusCode>(status.code()),
      std::string(status.message().substr(0, kLongestStatusMessage))};
}

std::unique_ptr<grpc::CallbackGenericService> MakeInferenceCalls(const ServiceParts& parts,
                                                                 Roster& roster) {
  return std::make_unique<InferenceCalls>(parts, roster);
}

}  // namespace lengthwise
