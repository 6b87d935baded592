#include "server/dispatch/dispatcher.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <limits>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/base/catching.h"

namespace lengthwise {
namespace {

using Reservation = MemoryPool::Reservation;

// What the server and a transport keep for each request, each row and each reply, besides tensors.
constexpr int64_t kRequestBytes = int64_t{16} << 10;
constexpr int64_t kRowBytes = int64_t{1} << 10;
constexpr double kReplyBytes = 256;

constexpr double kLargestReply = std::numeric_limits<int32_t>::max();

absl::Status CallerWentAway() { return absl::CancelledError("the caller went away"); }

TimePoint Now() { return std::chrono::steady_clock::now(); }

RequestRecord OpenRecord(Telemetry& telemetry, const Caller& caller, TimePoint arrived) {
  return {.method = caller.method,
          .route = caller.route,
          .trace = telemetry.Continue(caller),
          .whole = {arrived, arrived}};
}

}  // namespace

// One request, from its message to the end of its reply. One thread at a time moves it on; only
// Cancel and bytes may come from others.
class Dispatcher::Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(Dispatcher& dispatcher, const Caller& caller, Codec& codec, Done done)
      : dispatcher_(dispatcher),
        peer_(caller.peer),
        deadline_(caller.deadline),
        codec_(codec),
        done_(std::move(done)) {
    if (Telemetry* const telemetry = dispatcher.telemetry_)
      record_ = std::make_unique<RequestRecord>(OpenRecord(*telemetry, caller, arrived_));
  }

  // The transport keeps it until the reply has been sent.
  ~Exchange() {
    if (!record_) return;
    record_->whole.end = Now();
    IgnoringErrors([this] { dispatcher_.telemetry_->Record(std::move(*record_)); });
  }

  void Start() {
    const absl::Status accepted = Catching([&] { return Accept(); });
    if (!accepted.ok()) return Finish(accepted);
    if (!slow_to_decode_) return Submit();
    dispatcher_.text_threads_.Post([self = shared_from_this()] { self->Submit(); });
  }

  void Cancel() ABSL_LOCKS_EXCLUDED(mutex_) {
    std::optional<MemoryPool::WaitId> wait;
    std::shared_ptr<ServedModel> served;
    RequestId id = 0;
    {
      const MutexLock lock(mutex_);
      cancelled_ = true;
      wait = wait_;
      served = submitted_to_.lock();
      id = id_;
    }
    if (served) served->model().Cancel(id);
    if (wait && dispatcher_.reply_memory_.Abandon(peer_, *wait)) Finish(CallerWentAway());
  }

  int64_t bytes() const { return bytes_; }

 private:
  absl::Status Accept() {
    ABSL_ASSIGN_OR_RETURN(envelope_, codec_.Open());
    ABSL_RETURN_IF_ERROR(FindModel());
    pass_ = dispatcher_.in_flight_.Enter();
    if (!pass_) return absl::UnavailableError("the server is stopping; retry elsewhere");
    bytes_ = envelope_.bytes;
    std::optional<Reservation> memory =
        dispatcher_.request_memory_.TryReserve(peer_, envelope_.bytes + kRequestBytes);
    if (!memory) {
      return absl::UnavailableError(
          "waiting requests have filled their part of memory_budget; retry later or elsewhere");
    }
    request_memory_.emplace(*std::move(memory));
    return absl::OkStatus();
  }

  absl::Status FindModel() {
    ABSL_ASSIGN_OR_RETURN(listing_,
                          dispatcher_.repository_.Find(envelope_.model, envelope_.version));
    metrics_ = listing_->metrics;
    slow_to_decode_ =
        envelope_.has_text || (listing_->served && listing_->served->model().description().image);
    if (record_)
      std::tie(record_->model, record_->version) = std::tie(listing_->name, listing_->version);
    return absl::OkStatus();
  }

  absl::StatusOr<InferenceRequest> Decode() ABSL_LOCKS_EXCLUDED(mutex_) {
    if (const MutexLock lock(mutex_); cancelled_) return CallerWentAway();
    if (listing_ == nullptr) ABSL_RETURN_IF_ERROR(FindModel());
    ABSL_ASSIGN_OR_RETURN(const Model* model, listing_->model());
    ABSL_ASSIGN_OR_RETURN(Codec::Decoded decoded, codec_.Decode(*model));
    decoded.request.bytes = envelope_.bytes + decoded.request.items.kept_bytes();
    decoded.request.deadline =
        decoded.timeout ? std::min(deadline_, arrived_ + *decoded.timeout) : deadline_;
    expected_reply_bytes_ = decoded.reply_bytes + kReplyBytes;
    return std::move(decoded.request);
  }

  void Submit() ABSL_LOCKS_EXCLUDED(mutex_) {
    if (record_ && envelope_.has_text) record_->tokenizing = {.start = Now()};
    absl::StatusOr<InferenceRequest> request = Catching([&] { return Decode(); });
    if (record_ && envelope_.has_text) record_->tokenizing->end = Now();
    if (!request.ok()) return Finish(request.status());
    // The reply may let go of the model before Submit returns.
    const std::shared_ptr<ServedModel> served = listing_->served;
    // Tokens count with the reply, since they too are known only now and are dropped for a wait.
    const int64_t reply_bytes =
        kRowBytes * std::ssize(request->items.rows()) + request->items.kept_bytes() +
        static_cast<int64_t>(
            std::min(served->CorrectReplyBytes(expected_reply_bytes_), kLargestReply));
    bytes_ = envelope_.bytes + reply_bytes;
    if (reply_memory_) {
      reply_memory_->Resize(reply_bytes);
    } else if (auto memory = dispatcher_.reply_memory_.TryReserve(peer_, reply_bytes)) {
      reply_memory_.emplace(*std::move(memory));
    } else {
      return AwaitMemory(reply_bytes);
    }
    if (request->items.size() == 0)
      return Finish(Catching([&] { return Encode(InferenceReply()); }));
    auto hand_on = [self = shared_from_this()](absl::StatusOr<InferenceReply> reply) mutable {
      ThreadPool& threads = self->dispatcher_.reply_threads_;
      threads.Post([self = std::move(self), reply = std::move(reply)]() mutable {
        self->Finish(Catching([&] { return self->Encode(std::move(reply)); }));
      });
    };
    if (record_) NoteSubmission(*request);
    const RequestId id = served->model().Submit(*std::move(request), std::move(hand_on));
    {
      const MutexLock lock(mutex_);
      submitted_to_ = served;
      id_ = id;
      if (!cancelled_) return;
    }
    served->model().Cancel(id);
  }

  void NoteSubmission(InferenceRequest& request) {
    record_->rows = std::ssize(request.items.rows());
    record_->submitted = Now();
    request.timings = &record_->timings;
    if (record_->trace.sampled) request.span = record_->trace.id;
  }

  void AwaitMemory(int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_) {
    // The wait has no limit, and must not keep an old version loaded.
    listing_.reset();
    auto resume = [self = shared_from_this()](Reservation memory) mutable {
      ThreadPool& threads = self->slow_to_decode_ ? self->dispatcher_.text_threads_
                                                  : self->dispatcher_.reply_threads_;
      threads.Post([self = std::move(self), memory = std::move(memory)]() mutable {
        self->reply_memory_.emplace(std::move(memory));
        self->Submit();
      });
    };
    const MemoryPool::WaitId wait =
        dispatcher_.reply_memory_.Await(peer_, bytes, std::move(resume));
    {
      const MutexLock lock(mutex_);
      wait_ = wait;
      if (!cancelled_) return;
    }
    Cancel();
  }

  absl::Status Encode(absl::StatusOr<InferenceReply> reply) {
    if (IsNotFinite(reply.status())) metrics_->AnswerNotFinite();
    ABSL_RETURN_IF_ERROR(reply.status());
    if (reply->truncated) metrics_->RequestTruncated();
    ABSL_ASSIGN_OR_RETURN(const int64_t bytes, codec_.Encode(*listing_, *std::move(reply)));
    listing_->served->NoteReplyBytes(expected_reply_bytes_, bytes);
    request_memory_.reset();
    if (reply_memory_) reply_memory_->Resize(bytes + kRequestBytes);
    bytes_ = bytes;
    return absl::OkStatus();
  }

  void Finish(const absl::Status& status) {
    ModelMetrics& metrics = metrics_ != nullptr ? *metrics_ : dispatcher_.repository_.unmatched();
    metrics.RequestFinished(status.code(), Now() - arrived_);
    if (record_) record_->code = status.code();
    listing_.reset();
    if (!status.ok()) reply_memory_.reset();
    std::exchange(done_, nullptr)(status);
  }

  InFlight::Pass pass_;  // First, so that it is given up last.
  Dispatcher& dispatcher_;
  const PeerId peer_;
  const TimePoint deadline_;
  Codec& codec_;
  Done done_;
  const TimePoint arrived_ = Now();

  Codec::Envelope envelope_;
  bool slow_to_decode_ = false;  // It has text to tokenize, or photos to resize.
  // Keeps the model loaded until the reply is encoded, and no longer: that may wait on its reader.
  ListingPtr listing_;
  std::shared_ptr<ModelMetrics> metrics_;
  double expected_reply_bytes_ = 0;
  std::optional<Reservation> request_memory_;
  std::optional<Reservation> reply_memory_;
  std::atomic<int64_t> bytes_ = 0;
  std::unique_ptr<RequestRecord> record_;  // If there is telemetry.

  Mutex mutex_;
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<MemoryPool::WaitId> wait_ ABSL_GUARDED_BY(mutex_);
  std::weak_ptr<ServedModel> submitted_to_ ABSL_GUARDED_BY(mutex_);
  RequestId id_ ABSL_GUARDED_BY(mutex_) = 0;
};

void Dispatcher::Pending::Cancel() const {
  // The answer may destroy this object.
  if (const std::shared_ptr<Exchange> exchange = exchange_) exchange->Cancel();
}

int64_t Dispatcher::Pending::bytes() const { return exchange_ ? exchange_->bytes() : 0; }

Dispatcher::Dispatcher(Repository& repository, const MemoryBudget& budget, Threads threads,
                       Telemetry* telemetry)
    : repository_(repository),
      budget_(budget),
      threads_(threads),
      telemetry_(telemetry),
      request_memory_(budget.part),
      reply_memory_(budget.part),
      reply_threads_(threads.reply),
      text_threads_(threads.text) {}

Dispatcher::Pending Dispatcher::Infer(const Caller& caller, Codec& codec, Done done) {
  Pending pending;
  pending.exchange_ = std::make_shared<Exchange>(*this, caller, codec, std::move(done));
  pending.exchange_->Start();
  return pending;
}

void Dispatcher::CountRefusal(const Caller& caller, const absl::Status& why) {
  repository_.unmatched().RequestFinished(why.code(), Duration::zero());
  if (telemetry_ == nullptr) return;
  RequestRecord record = OpenRecord(*telemetry_, caller, Now());
  record.code = why.code();
  telemetry_->Record(std::move(record));
}

Dispatcher::Memory Dispatcher::memory() const {
  return {.budget = budget_.total(),
          .requests = request_memory_.used(),
          .replies = reply_memory_.used(),
          .waiting = reply_memory_.waiting()};
}

}  // namespace lengthwise
