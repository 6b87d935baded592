// An exchange's steps from its first slice's submission to its reply.
#include <utility>

#include "absl/status/status_macros.h"

#include "server/dispatch/exchange.h"

namespace lengthwise {
namespace {

// Once a reply streams, it goes out whenever so much has been made.
constexpr int64_t kPartBytes = int64_t{1} << 20;

}  // namespace

absl::Status Exchange::Submit() {
  if (kept_.empty()) {
    ABSL_ASSIGN_OR_RETURN(InferenceRequest again, codec_.Decode(model(), submitted_));
    kept_.push_back(std::move(again));
  }
  InferenceRequest request = std::move(kept_.front());
  kept_.pop_front();
  const size_t slice = submitted_++;
  flight_bytes_ += FlightBytes(slice);
  Run& run = runs_.emplace_back();
  if (request.items.size() == 0) {
    run.reply.emplace(InferenceReply());
    return absl::OkStatus();
  }
  request.deadline = deadline_;
  request.caller = peer_;
  request.bytes = request.items.kept_bytes();
  request.timings = &run.timings;
  if (record_ && record_->trace.sampled) request.span = record_->trace.id;
  if (slice > 0) {
    request.continues = first_id_;
  } else {
    request.bytes += envelope_.bytes;
    for (size_t later = 1; later < sizes_.size(); ++later) request.later_rows += sizes_[later].rows;
    first_submitted_ = Now();
    if (record_) record_->rows = sizes_.front().rows + request.later_rows;
    if (record_) record_->submitted = first_submitted_;
  }
  {
    const MutexLock lock(mutex_);
    ++unanswered_;
  }
  run.id = model().Submit(std::move(request),
                          [self = shared_from_this(), &run](absl::StatusOr<InferenceReply> reply) {
                            self->OnReply(run, std::move(reply));
                          });
  if (slice == 0) first_id_ = run.id;
  return absl::OkStatus();
}

void Exchange::OnReply(Run& run, absl::StatusOr<InferenceReply> reply) {
  {
    const MutexLock lock(mutex_);
    if (answered_++ == 0) {
      summary_.timings = run.timings;
    } else {
      summary_.timings.running = Now() - first_submitted_ - summary_.timings.queued;
      summary_.timings.last_batch = run.timings.last_batch;
    }
    failure_.Update(reply.status());
    run.reply.emplace(std::move(reply));
    --unanswered_;
  }
  Advance(kNoAllowance);
}

absl::Status Exchange::Collect() {
  InferenceReply reply = std::move(runs_.front().reply).value_or(InferenceReply()).value();
  runs_.pop_front();
  const size_t slice = collected_++;
  flight_bytes_ -= FlightBytes(slice);
  ABSL_ASSIGN_OR_RETURN(unsent_bytes_, codec_.Collect(*listing_, slice, std::move(reply)));
  const MemoryBudget& budget = dispatcher_.budget_;
  if (!outline_.streams) {
    if (unsent_bytes_ <= budget.most_whole_bytes()) return absl::OkStatus();
    return RefuseReply(static_cast<double>(unsent_bytes_), outline_.slices[slice].items.end());
  }
  // Up to the first part, an error can still be given a status of its own.
  const int64_t enough = sent_bytes_ == 0 ? budget.window_bytes() / 2 : kPartBytes;
  if (unsent_bytes_ < enough || collected_ == sizes_.size()) return absl::OkStatus();
  sent_bytes_ += unsent_bytes_;
  Codec::Summary summary;
  {
    const MutexLock lock(mutex_);
    sending_ = true;
    summary = summary_;
  }
  codec_.SendPart(*listing_, summary, [self = shared_from_this()] {
    {
      const MutexLock lock(self->mutex_);
      self->sending_ = false;
    }
    self->Advance(kNoAllowance);
  });
  return absl::OkStatus();
}

absl::Status Exchange::Encode() {
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, codec_.Encode(*listing_, summary_));
  if (summary_.truncated) metrics_->RequestTruncated();
  listing_->served->NoteReplyBytes(expected_reply_bytes_, sent_bytes_ + bytes);
  request_memory_.reset();
  if (reply_memory_) reply_memory_->Resize(bytes + kRequestBytes);
  bytes_ = bytes;
  Finish(absl::OkStatus());
  return absl::OkStatus();
}

}  // namespace lengthwise
