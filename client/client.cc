#include "lengthwise/client.h"

#include <grpcpp/client_context.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>

#include "absl/status/status_macros.h"

#include "client/connection.h"
#include "client/wire.h"
#include "core/annotation/dtype.h"
#include "core/annotation/text.h"

namespace lengthwise::client {
namespace {

constexpr int kMaxConnections = 1024;

// Longer timeouts would overflow the clock.
constexpr std::chrono::nanoseconds kLongestTimeout = std::chrono::years(100);

// Lets ~Client see that it would be waiting for its own thread.
thread_local bool inside_callback = false;

void SetTimeout(grpc::ClientContext& context, std::chrono::nanoseconds timeout) {
  timeout = std::clamp(timeout, std::chrono::nanoseconds::zero(), kLongestTimeout);
  context.set_deadline(std::chrono::system_clock::now() + timeout);
}

// One inference call's context and messages.
struct Exchange {
  absl::Status Prepare(const InferRequest& source) {
    if (source.timeout) SetTimeout(context, *source.timeout);
    return EncodeRequest(source, request);
  }

  absl::StatusOr<InferReply> Conclude(const Connection& connection, const grpc::Status& status) {
    ABSL_RETURN_IF_ERROR(connection.Explain(status));
    return DecodeReply(request, reply);
  }

  grpc::ClientContext context;
  inference::ModelInferRequest request;
  inference::ModelInferResponse reply;
};

template <typename Request>
Request AboutModel(const std::string& model, const std::string& version) {
  Request request;
  request.set_name(model);
  request.set_version(version);
  return request;
}

}  // namespace

struct Call::State {
  Exchange exchange;
  Client::InferCallback done;
};

void Call::Cancel() const {
  if (const std::shared_ptr<State> state = state_.lock()) state->exchange.context.TryCancel();
}

// Shared with the asynchronous calls, which may outlive a Client that a callback destroys.
class Client::Impl : public std::enable_shared_from_this<Impl> {
 public:
  explicit Impl(const ClientOptions& options) : query_timeout_(options.query_timeout) {
    for (int i = 0; i < options.connections; ++i) connections_.emplace_back(options.address);
  }

  const Connection& NextConnection() {
    return connections_[turn_.fetch_add(1, std::memory_order_relaxed) % connections_.size()];
  }

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Query(grpc::Status (Connection::Stub::*method)(grpc::ClientContext*,
                                                                       const Request&, Reply*),
                              const Request& request = {}) {
    const Connection& connection = NextConnection();
    grpc::ClientContext context;
    SetTimeout(context, query_timeout_);
    Reply reply;
    ABSL_RETURN_IF_ERROR(
        connection.Explain((connection.stub().*method)(&context, request, &reply)));
    return reply;
  }

  absl::Status Start(const std::shared_ptr<Call::State>& call) {
    ABSL_ASSIGN_OR_RETURN(const auto place, Admit(call));
    const Connection* connection = &NextConnection();
    Exchange& exchange = call->exchange;
    connection->stub().async()->ModelInfer(
        &exchange.context, &exchange.request, &exchange.reply,
        [self = shared_from_this(), connection, place](const grpc::Status& status) {
          self->Finish(place, (*place)->exchange.Conclude(*connection, status));
        });
    return absl::OkStatus();
  }

  // Refuses further calls and cancels those in flight.
  void Close() {
    std::unique_lock lock(mutex_);
    closed_ = true;
    const Calls calls = in_flight_;
    lock.unlock();
    for (const auto& call : calls) call->exchange.context.TryCancel();
  }

  void WaitUntilIdle() {
    std::unique_lock lock(mutex_);
    idle_.wait(lock, [this] { return in_flight_.empty(); });
  }

 private:
  using Calls = std::list<std::shared_ptr<Call::State>>;

  absl::StatusOr<Calls::iterator> Admit(const std::shared_ptr<Call::State>& call) {
    const std::scoped_lock lock(mutex_);
    if (closed_) return absl::CancelledError("the client is being destroyed");
    return in_flight_.insert(in_flight_.end(), call);
  }

  void Finish(Calls::iterator place, absl::StatusOr<InferReply> result) {
    const bool was_inside = std::exchange(inside_callback, true);
    // The callback is destroyed here as well: what it captured may own the Client.
    std::exchange((*place)->done, nullptr)(std::move(result));
    inside_callback = was_inside;

    Calls finished;  // Freed once the lock is.
    const std::scoped_lock lock(mutex_);
    finished.splice(finished.end(), in_flight_, place);
    if (in_flight_.empty()) idle_.notify_all();
  }

  const std::chrono::nanoseconds query_timeout_;
  std::vector<Connection> connections_;
  std::atomic<size_t> turn_ = 0;

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable idle_;
  Calls in_flight_;
  bool closed_ = false;
};

absl::StatusOr<std::unique_ptr<Client>> Client::Create(const ClientOptions& options) {
  ABSL_RETURN_IF_ERROR(CheckAddress(options.address));
  if (options.connections < 1 || options.connections > kMaxConnections) {
    return Invalid("connections must be from 1 to %d, got %d", kMaxConnections,
                   options.connections);
  }
  if (options.query_timeout.count() <= 0) return Invalid("query_timeout must be above zero");
  return std::unique_ptr<Client>(new Client(std::make_shared<Impl>(options)));
}

Client::Client(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

Client::~Client() {
  impl_->Close();
  if (!inside_callback) impl_->WaitUntilIdle();
}

absl::StatusOr<InferReply> Client::Infer(const InferRequest& request) {
  Exchange exchange;
  ABSL_RETURN_IF_ERROR(exchange.Prepare(request));
  const Connection& connection = impl_->NextConnection();
  return exchange.Conclude(connection, connection.stub().ModelInfer(
                                           &exchange.context, exchange.request, &exchange.reply));
}

absl::StatusOr<Call> Client::InferAsync(const InferRequest& request, InferCallback done) {
  if (!done) return Invalid("InferAsync needs a callback");
  const auto call = std::make_shared<Call::State>();
  ABSL_RETURN_IF_ERROR(call->exchange.Prepare(request));
  call->done = std::move(done);
  // The callback may destroy this Client before Start has returned.
  const std::shared_ptr<Impl> impl = impl_;
  ABSL_RETURN_IF_ERROR(impl->Start(call));
  return Call(call);
}

absl::StatusOr<bool> Client::IsLive() {
  ABSL_ASSIGN_OR_RETURN(const auto reply, impl_->Query(&Connection::Stub::ServerLive));
  return reply.live();
}

absl::StatusOr<bool> Client::IsReady() {
  ABSL_ASSIGN_OR_RETURN(const auto reply, impl_->Query(&Connection::Stub::ServerReady));
  return reply.ready();
}

absl::StatusOr<bool> Client::IsModelReady(const std::string& model, const std::string& version) {
  const auto request = AboutModel<inference::ModelReadyRequest>(model, version);
  ABSL_ASSIGN_OR_RETURN(const auto reply, impl_->Query(&Connection::Stub::ModelReady, request));
  return reply.ready();
}

absl::StatusOr<ServerInfo> Client::GetServerInfo() {
  ABSL_ASSIGN_OR_RETURN(const auto reply, impl_->Query(&Connection::Stub::ServerMetadata));
  ServerInfo info{.name = reply.name(), .version = reply.version()};
  info.extensions.assign(reply.extensions().begin(), reply.extensions().end());
  return info;
}

absl::StatusOr<ModelInfo> Client::GetModelInfo(const std::string& model,
                                               const std::string& version) {
  const auto request = AboutModel<inference::ModelMetadataRequest>(model, version);
  ABSL_ASSIGN_OR_RETURN(const auto reply, impl_->Query(&Connection::Stub::ModelMetadata, request));
  return DecodeModelInfo(reply);
}

absl::StatusOr<std::vector<ModelState>> Client::ListModels() {
  ABSL_ASSIGN_OR_RETURN(const auto reply, impl_->Query(&Connection::Stub::RepositoryIndex));
  return DecodeModelStates(reply);
}

bool InferReply::truncated() const {
  const auto found = parameters.find("truncated");
  return found != parameters.end() && found->second == Parameter(true);
}

absl::Status internal::CheckDType(const HostTensor& tensor, DType wanted) {
  if (tensor.dtype == wanted) return absl::OkStatus();
  return Invalid("the tensor holds %s, not %s", DTypeName(tensor.dtype), DTypeName(wanted));
}

}  // namespace lengthwise::client
