#include "server/grpc/calls.h"

#include <chrono>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "core/base/mutex.h"
#include "server/grpc/inference.h"

namespace lengthwise {
namespace {

// A status travels in metadata, where 8 KB is the limit and a byte may be escaped to three.
constexpr size_t kLongestStatusMessage = 2000;

// A stream stops reading while this many of its replies are owed, as when its client reads none, or
// while they and their requests hold this many bytes.
constexpr size_t kMostOwed = 1024;
constexpr size_t kMostOwedBytes = size_t{64} << 20;

TimePoint DeadlineOf(const grpc::CallbackServerContext& context) {
  const auto now = std::chrono::system_clock::now();
  if (context.deadline() > now + std::chrono::years(1)) return kNever;
  return std::chrono::steady_clock::now() + (context.deadline() - now);
}

class UnaryCall final : public grpc::ServerUnaryReactor {
 public:
  UnaryCall(Repository& repository, InFlight& in_flight,
            const inference::ModelInferRequest& request, inference::ModelInferResponse& response)
      : inference_(repository, in_flight, request, response) {}

  // gRPC calls no reaction until the handler that calls this has returned.
  void Start(TimePoint deadline) {
    inference_.Start(deadline, [this](const absl::Status& status) { Finish(ToGrpc(status)); });
  }

  void OnCancel() override { inference_.Cancel(); }
  void OnDone() override { delete this; }

 private:
  Inference inference_;
};

class StreamCall final : public StreamReactor, public std::enable_shared_from_this<StreamCall> {
 public:
  StreamCall(Repository& repository, InFlight& in_flight,
             const grpc::CallbackServerContext& context)
      : repository_(repository), in_flight_(in_flight), deadline_(DeadlineOf(context)) {
    const auto header = context.client_metadata().find("triton_grpc_error");
    errors_end_it_ = header != context.client_metadata().end() && header->second == "true";
  }

  void Start(const absl::Status& refusal) {
    const MutexLock lock(mutex_);
    self_ = shared_from_this();
    outcome_ = refusal;
    Advance();
  }

  void OnReadDone(bool ok) override {
    std::shared_ptr<Exchange> exchange;
    {
      const MutexLock lock(mutex_);
      exchange = std::exchange(reading_, nullptr);
      if (!ok || !outcome_.ok()) {
        reads_ended_ = true;
        return Advance();
      }
      owed_.push_back(exchange);
      Charge(*exchange, exchange->request.ByteSizeLong());
    }
    exchange->inference.Start(
        deadline_, [self = shared_from_this(), raw = exchange.get()](const absl::Status& status) {
          const MutexLock lock(self->mutex_);
          raw->status = status;
          self->Charge(*raw, raw->response.ByteSizeLong());
          self->Advance();
        });
    bool abandoned = false;
    {
      const MutexLock lock(mutex_);
      exchange->started = true;
      abandoned = !outcome_.ok();
      Advance();
    }
    if (abandoned) exchange->inference.Cancel();
  }

  void OnWriteDone(bool ok) override {
    {
      const MutexLock lock(mutex_);
      writing_ = false;
      DropOldest();
      if (ok) return Advance();
    }
    OnCancel();
  }

  void OnCancel() override {
    std::vector<std::shared_ptr<Exchange>> started;
    {
      const MutexLock lock(mutex_);
      outcome_.Update(absl::CancelledError("the caller went away"));
      for (const std::shared_ptr<Exchange>& exchange : owed_) {
        if (exchange->started) started.push_back(exchange);
      }
      Advance();
    }
    for (const std::shared_ptr<Exchange>& exchange : started) exchange->inference.Cancel();
  }

  void OnDone() override {
    std::shared_ptr<StreamCall> last;
    const MutexLock lock(mutex_);
    last = std::move(self_);
  }

 private:
  struct Exchange {
    Exchange(Repository& repository, InFlight& in_flight)
        : inference(repository, in_flight, request, *response.mutable_infer_response()) {}

    inference::ModelInferRequest request;
    inference::ModelStreamInferResponse response;
    Inference inference;
    size_t bytes = 0;
    bool started = false;
    std::optional<absl::Status> status;  // Set once it is answered.
  };

  void Charge(Exchange& exchange, size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    exchange.bytes += bytes;
    owed_bytes_ += bytes;
  }

  void DropOldest() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    owed_bytes_ -= owed_.front()->bytes;
    owed_.pop_front();
  }

  // Starts whichever of a write, a read and the finish is due.
  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    while (!writing_ && !owed_.empty() && owed_.front()->status && owed_.front()->started) {
      if (errors_end_it_) outcome_.Update(*owed_.front()->status);
      if (outcome_.ok()) {
        Write(*owed_.front());
      } else {
        DropOldest();
      }
    }
    if (reads_ended_ || !outcome_.ok()) {
      if (owed_.empty() && !std::exchange(finished_, true)) Finish(ToGrpc(outcome_));
    } else if (!reading_ && owed_.size() < kMostOwed && owed_bytes_ < kMostOwedBytes &&
               (owed_.empty() || owed_.back()->started)) {
      reading_ = std::make_shared<Exchange>(repository_, in_flight_);
      StartRead(&reading_->request);
    }
  }

  void Write(Exchange& exchange) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    inference::ModelInferResponse& reply = *exchange.response.mutable_infer_response();
    if (!exchange.status->ok()) {
      exchange.response.set_error_message(
          exchange.status->ToString(absl::StatusToStringMode::kWithNoExtraData));
      reply.clear_outputs();
      reply.clear_raw_output_contents();
    }
    (*reply.mutable_parameters())["triton_final_response"].set_bool_param(true);
    writing_ = true;
    StartWrite(&exchange.response);
  }

  Repository& repository_;
  InFlight& in_flight_;
  const TimePoint deadline_;
  bool errors_end_it_ = false;

  Mutex mutex_;
  std::shared_ptr<StreamCall> self_ ABSL_GUARDED_BY(mutex_);  // gRPC's share, until OnDone.
  std::shared_ptr<Exchange> reading_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::shared_ptr<Exchange>> owed_ ABSL_GUARDED_BY(mutex_);
  size_t owed_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status outcome_ ABSL_GUARDED_BY(mutex_);  // Once an error, nothing more is read or written.
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool reads_ended_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

grpc::Status ToGrpc(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kLongestStatusMessage))};
}

grpc::ServerUnaryReactor* StartUnaryCall(Repository& repository, InFlight& in_flight,
                                         const grpc::CallbackServerContext& context,
                                         const inference::ModelInferRequest& request,
                                         inference::ModelInferResponse& response) {
  auto* const call = new UnaryCall(repository, in_flight, request, response);
  call->Start(DeadlineOf(context));
  return call;
}

StreamReactor* StartStreamCall(Repository& repository, InFlight& in_flight,
                               const grpc::CallbackServerContext& context,
                               const absl::Status& refusal) {
  const auto call = std::make_shared<StreamCall>(repository, in_flight, context);
  call->Start(refusal);
  return call.get();
}

}  // namespace lengthwise
