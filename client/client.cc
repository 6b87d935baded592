#include "lengthwise/client.h"

#include <grpcpp/alarm.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <future>
#include <list>
#include <mutex>
#include <random>
#include <thread>

#include "absl/base/no_destructor.h"
#include "absl/status/status_macros.h"

#include "client/address.h"
#include "client/attempts.h"
#include "client/connection.h"
#include "client/forks.h"
#include "client/split.h"
#include "client/wire.h"
#include "core/annotation/dtype.h"
#include "core/base/status.h"

namespace lengthwise::client {
namespace {

constexpr int kMaxConnections = 1024;

// Longer timeouts would overflow the clock.
constexpr std::chrono::nanoseconds kLongestTimeout = std::chrono::years(100);

constexpr auto kLookInterval = std::chrono::milliseconds(5);

// Lets ~Client see that it would be waiting for its own thread.
thread_local bool inside_callback = false;

std::optional<Attempts::TimePoint> NextTry(Attempts& attempts, const absl::Status& status) {
  if (status.ok()) return std::nullopt;
  thread_local std::minstd_rand random(std::random_device{}());
  return attempts.After(status, std::chrono::system_clock::now(),
                        std::uniform_real_distribution()(random));
}

// False if they have not come by `deadline`.
bool AwaitReasons(const std::shared_future<std::string>& reasons, Attempts::TimePoint deadline) {
  return deadline == Attempts::TimePoint::max() ||
         reasons.wait_until(deadline) == std::future_status::ready;
}

template <typename Request>
Request AboutModel(const std::string& model, const std::string& version) {
  Request request;
  request.set_name(model);
  request.set_version(version);
  return request;
}

}  // namespace

struct Call::State {
  absl::Status Encode(const InferRequest& given, const Attempts& plan) {
    attempts = plan;
    ABSL_ASSIGN_OR_RETURN(headers, EncodeHeaders(given));
    return EncodeRequest(given, request);
  }

  void Cancel() {
    std::unique_lock lock(mutex);
    cancelled = true;
    if (alarm) alarm->Cancel();
    const std::shared_ptr<grpc::ClientContext> current = context;
    lock.unlock();
    if (current) current->TryCancel();
  }

  bool WasCancelled() {
    const std::scoped_lock lock(mutex);
    return cancelled;
  }

  // gRPC takes each context only once. Null if the call has been cancelled.
  std::shared_ptr<grpc::ClientContext> NewContext() {
    const std::scoped_lock lock(mutex);
    if (cancelled) return nullptr;
    return context = std::make_shared<grpc::ClientContext>();
  }

  // Runs `resume` on another thread at `time`, or sooner if the call is cancelled.
  void WaitUntil(Attempts::TimePoint time, std::function<void(bool)> resume) {
    const std::scoped_lock lock(mutex);
    alarm.emplace().Set(cancelled ? Attempts::TimePoint() : time, std::move(resume));
  }

  inference::ModelInferRequest request;
  inference::ModelInferResponse reply;
  Client::InferCallback done;
  Attempts attempts;
  Headers headers;
  std::optional<Split> split;  // If set, `request` is one of its parts.

  std::mutex mutex;  // Guards the members below.
  std::shared_ptr<grpc::ClientContext> context;
  std::optional<grpc::Alarm> alarm;
  bool cancelled = false;
};

void Call::Cancel() const {
  if (!CheckNotForked().ok()) return;
  if (const std::shared_ptr<State> state = state_.lock()) state->Cancel();
}

// Shared with the asynchronous calls, which may outlive a Client that a callback destroys.
class Client::Impl : public std::enable_shared_from_this<Impl> {
 public:
  template <typename Request, typename Reply>
  using Method = grpc::Status (Connection::Stub::*)(grpc::ClientContext*, const Request&, Reply*);

  Impl(const ClientOptions& options, const std::vector<std::string>& addresses,
       const Credentials& credentials)
      : query_timeout_(options.query_timeout),
        servers_(std::ssize(addresses)),
        retries_(options.retries) {
    // In this order the next connection leads to the next server.
    for (int i = 0; i < options.connections; ++i) {
      for (const std::string& address : addresses)
        connections_.emplace_back(address, credentials, options.keepalive);
    }
  }

  Attempts Plan(std::optional<std::chrono::nanoseconds> timeout) {
    Attempts attempts{.servers = servers_,
                      .retries = retries_,
                      .turn = turn_.fetch_add(1, std::memory_order_relaxed)};
    if (timeout) {
      attempts.deadline = std::chrono::system_clock::now() +
                          std::clamp(*timeout, std::chrono::nanoseconds::zero(), kLongestTimeout);
    }
    return attempts;
  }

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Block(Method<Request, Reply> method, const Request& request,
                              Attempts& attempts, const Headers& headers = {}) {
    ABSL_RETURN_IF_ERROR(CheckNotForked());
    while (true) {
      grpc::ClientContext context;
      const Connection& connection = Prepare(attempts, headers, context);
      Reply reply;
      const absl::Status status =
          connection.Explain((connection.stub().*method)(&context, request, &reply));
      if (status.ok()) return reply;
      const std::optional<Attempts::TimePoint> again = NextTry(attempts, status);
      if (!again) {
        const std::shared_future<std::string> reasons = connection.Diagnose(status);
        const bool known = reasons.valid() && AwaitReasons(reasons, attempts.deadline);
        return known ? connection.WithReasons(status, reasons.get()) : status;
      }
      std::this_thread::sleep_for(*again - std::chrono::system_clock::now());
    }
  }

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Query(Method<Request, Reply> method, const Request& request = {}) {
    Attempts attempts = Plan(query_timeout_);
    return Block(method, request, attempts);
  }

  // With a `refusal` that a blocking try has met, it goes straight on to splitting.
  absl::Status Start(const std::shared_ptr<Call::State>& call, const absl::Status& refusal = {}) {
    ABSL_RETURN_IF_ERROR(CheckNotForked());
    // Before Admit, after which it could be cancelled.
    const std::shared_ptr<grpc::ClientContext> context = call->NewContext();
    ABSL_ASSIGN_OR_RETURN(const auto place, Admit(call));
    if (refusal.ok() && !Split::MightHelp(call->request, /*refused=*/false)) {
      Send(place, *context);
    } else {
      TrySplitting(place, refusal);
    }
    return absl::OkStatus();
  }

  // Refuses further calls and cancels those in flight.
  void Close() {
    std::unique_lock lock(mutex_);
    closed_ = true;
    const Calls calls = in_flight_;
    lock.unlock();
    for (const auto& call : calls) call->Cancel();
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

  const Connection& Prepare(const Attempts& attempts, const Headers& headers,
                            grpc::ClientContext& context) const {
    const Connection& connection = connections_[attempts.turn % connections_.size()];
    connection.Authorize(context);
    for (const auto& [name, value] : headers) context.AddMetadata(name, value);
    context.set_deadline(attempts.deadline);
    return connection;
  }

  void Send(Calls::iterator place, grpc::ClientContext& context) {
    Call::State& call = **place;
    const Connection* connection = &Prepare(call.attempts, call.headers, context);
    connection->stub().async()->ModelInfer(
        &context, &call.request, &call.reply,
        [self = shared_from_this(), connection, place](const grpc::Status& status) {
          self->Conclude(place, *connection, connection->Explain(status));
        });
  }

  void Conclude(Calls::iterator place, const Connection& connection, const absl::Status& status) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the wait may end the call first.
    const std::shared_ptr<Call::State> call = *place;
    if (status.ok()) return Accept(place, DecodeReply(call->request, call->reply));
    if (call->WasCancelled()) return Finish(place, absl::CancelledError("the call was cancelled"));
    if (const std::optional<Attempts::TimePoint> again = NextTry(call->attempts, status))
      return call->WaitUntil(*again,
                             [self = shared_from_this(), place](bool) { self->SendAgain(place); });
    const bool too_large = absl::IsResourceExhausted(status);
    if (call->split && too_large && call->split->Halve()) return SendNextPart(place);
    if (call->split) return Finish(place, call->split->Blame(status));
    if (too_large && Split::MightHelp(call->request, /*refused=*/true))
      return TrySplitting(place, status);
    FinishWithReasons(place, connection, status, connection.Diagnose(status));
  }

  // Looks again and again, since one of gRPC's threads must not wait.
  void FinishWithReasons(Calls::iterator place, const Connection& connection,
                         const absl::Status& failure,
                         const std::shared_future<std::string>& reasons) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the wait may end the call first.
    const std::shared_ptr<Call::State> call = *place;
    const Attempts::TimePoint now = std::chrono::system_clock::now();
    if (!reasons.valid() || call->WasCancelled() || now >= call->attempts.deadline)
      return Finish(place, failure);
    if (AwaitReasons(reasons, now))
      return Finish(place, connection.WithReasons(failure, reasons.get()));
    call->WaitUntil(now + kLookInterval,
                    [self = shared_from_this(), place, &connection, failure, reasons](bool) {
                      self->FinishWithReasons(place, connection, failure, reasons);
                    });
  }

  void SendAgain(Calls::iterator place) {
    const std::shared_ptr<grpc::ClientContext> context = (*place)->NewContext();
    if (!context) return Finish(place, absl::CancelledError("cancelled between tries"));
    Send(place, *context);
  }

  // Asks how the request can be cut. If it need not or cannot be, any refusal stands.
  void TrySplitting(Calls::iterator place, const absl::Status& refusal) {
    Call::State& call = **place;
    const std::shared_ptr<grpc::ClientContext> context = call.NewContext();
    if (!context) return SendAgain(place);
    const auto query = std::make_shared<inference::ModelMetadataRequest>(
        AboutModel<inference::ModelMetadataRequest>(call.request.model_name(),
                                                    call.request.model_version()));
    const auto model = std::make_shared<inference::ModelMetadataResponse>();
    Prepare(call.attempts, {}, *context)
        .stub()
        .async()
        ->ModelMetadata(
            context.get(), query.get(), model.get(),
            [self = shared_from_this(), place, refusal, query, model](const grpc::Status& status) {
              Call::State& call = **place;
              if (status.ok()) call.split = Split::Plan(call.request, *model, !refusal.ok());
              if (call.split) return self->SendNextPart(place);
              refusal.ok() ? self->SendAgain(place) : self->Finish(place, refusal);
            });
  }

  void SendNextPart(Calls::iterator place) {
    Call::State& call = **place;
    call.request = call.split->NextPart();
    call.attempts.failures = 0;
    SendAgain(place);
  }

  void Accept(Calls::iterator place, absl::StatusOr<InferReply> reply) {
    std::optional<Split>& split = (*place)->split;
    if (!split || !reply.ok()) return Finish(place, std::move(reply));
    if (absl::Status added = split->Add(*std::move(reply)); !added.ok())
      return Finish(place, added);
    if (split->done()) return Finish(place, std::move(*split).Join());
    SendNextPart(place);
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
  const int64_t servers_;
  const int retries_;
  std::vector<Connection> connections_;
  std::atomic<size_t> turn_ = 0;

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable idle_;
  Calls in_flight_;
  bool closed_ = false;
};

absl::StatusOr<std::unique_ptr<Client>> Client::Create(const ClientOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> addresses, ParseAddresses(options.address));
  if (options.connections < 1 || options.connections > kMaxConnections) {
    return Invalid("connections must be from 1 to %d, got %d", kMaxConnections,
                   options.connections);
  }
  if (options.query_timeout.count() <= 0) return Invalid("query_timeout must be above zero");
  if (options.retries < 0) return Invalid("retries must be 0 or more, got %d", options.retries);
  if (options.keepalive && options.keepalive->count() <= 0)
    return Invalid("keepalive must be above zero, or unset");
  ABSL_RETURN_IF_ERROR(CheckNotForked());
  ABSL_ASSIGN_OR_RETURN(const Credentials credentials, Credentials::Read(options));
  return std::unique_ptr<Client>(
      new Client(std::make_shared<Impl>(options, addresses, credentials)));
}

Client::Client(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

Client::~Client() {
  if (!CheckNotForked().ok()) {
    // Closing its connections would wait for threads that are gone.
    const absl::NoDestructor<std::shared_ptr<Impl>> abandoned(std::move(impl_));
    return;
  }
  impl_->Close();
  if (!inside_callback) impl_->WaitUntilIdle();
}

absl::StatusOr<InferReply> Client::Infer(const InferRequest& request) {
  const auto call = std::make_shared<Call::State>();
  ABSL_RETURN_IF_ERROR(call->Encode(request, impl_->Plan(request.timeout)));
  absl::Status refusal;
  if (!Split::MightHelp(call->request, /*refused=*/false)) {
    auto reply =
        impl_->Block(&Connection::Stub::ModelInfer, call->request, call->attempts, call->headers);
    if (reply.ok()) return DecodeReply(call->request, *reply);
    refusal = reply.status();
    if (!absl::IsResourceExhausted(refusal) || !Split::MightHelp(call->request, /*refused=*/true))
      return refusal;
  }
  std::promise<absl::StatusOr<InferReply>> promise;
  std::future<absl::StatusOr<InferReply>> joined = promise.get_future();
  call->done = [promise = std::move(promise)](absl::StatusOr<InferReply> result) mutable {
    promise.set_value(std::move(result));
  };
  ABSL_RETURN_IF_ERROR(impl_->Start(call, refusal));
  return joined.get();
}

absl::StatusOr<Call> Client::InferAsync(const InferRequest& request, InferCallback done) {
  if (!done) return Invalid("InferAsync needs a callback");
  const auto call = std::make_shared<Call::State>();
  ABSL_RETURN_IF_ERROR(call->Encode(request, impl_->Plan(request.timeout)));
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
