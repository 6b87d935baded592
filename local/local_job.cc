#include "local/local_job.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/base/catching.h"
#include "core/base/clock.h"

namespace lengthwise {
namespace {

// Before any reply has shown how large one is, only so many slices are risked.
constexpr int64_t kSlicesRisked = 32;

int64_t ReplyBytes(const InferenceReply& reply) {
  int64_t bytes = 0;
  for (const auto& output : reply.outputs) {
    for (const HostTensor& item : output) bytes += std::ssize(item.bytes);
  }
  return bytes;
}

bool HasPassed(TimePoint time) { return time != kNever && time <= Clock::Real().Now(); }

}  // namespace

LocalJob::LocalJob(std::shared_ptr<const LocalModel> model, OnRun on_run)
    : owner_(std::move(model)), model_(owner_->model()), on_run_(std::move(on_run)) {}

// Each reply to come may be as large as the largest yet.
bool LocalJob::WindowHasRoom() const {
  const int64_t each = largest_reply_ > 0 ? largest_reply_ : kMostBytes / kSlicesRisked;
  return cancelled_ || window_.empty() ||
         (rows_ < kMostRows && bytes_ + running_ * each < kMostBytes);
}

bool LocalJob::HasRoom(TimePoint until) {
  const MutexLock lock(mutex_);
  while (call_is_partly_in_ || !WindowHasRoom()) {
    if (HasPassed(until)) return false;
    room_.WaitUntil(mutex_, until);
  }
  return true;
}

void LocalJob::Add(std::shared_ptr<LocalCall> call) {
  const MutexLock lock(feeding_);
  unfed_ = std::make_shared<Progress>();
  if (const auto timeout = call->request.timeout) unfed_->deadline = Clock::Real().Now() + *timeout;
  unfed_->call = std::move(call);
  Feed();
}

absl::StatusOr<InferenceRequest> LocalJob::Decode(Progress& progress) const {
  LocalCall& call = *progress.call;
  ABSL_RETURN_IF_ERROR(call.outputs.status());
  if (cancelled_) return absl::CancelledError("the job was cancelled");
  if (progress.slices.empty()) {
    ABSL_ASSIGN_OR_RETURN(progress.slices, progress.wire.Inspect(model_, call.request));
  }
  return progress.wire.Decode(model_, call.request, progress.submitted);
}

bool LocalJob::IsFeeding() {
  const MutexLock lock(mutex_);
  return call_is_partly_in_;
}

bool LocalJob::HasRoomForSlice() {
  const MutexLock lock(mutex_);
  return !call_is_partly_in_ || WindowHasRoom();
}

void LocalJob::Feed() {
  while (unfed_ && HasRoomForSlice()) {
    Progress& progress = *unfed_;
    absl::StatusOr<InferenceRequest> request = Catching([&] { return Decode(progress); });
    const auto part = std::make_shared<Part>();
    part->of = unfed_;
    part->slice = progress.submitted++;
    part->is_last = !request.ok() || progress.submitted == progress.slices.size();
    if (request.ok()) {
      part->rows = std::ssize(request->items.rows());
      part->bytes = request->items.kept_bytes();
    }
    if (part->is_last) part->bytes += std::exchange(unfed_, nullptr)->call->bytes;
    {
      const MutexLock lock(mutex_);
      window_.push_back(part);
      rows_ += part->rows;
      bytes_ += part->bytes;
      ++running_;
      if (std::exchange(call_is_partly_in_, !part->is_last) && part->is_last) room_.NotifyAll();
    }
    if (!request.ok()) return Complete(*part, request.status());
    request->deadline = part->of->deadline;
    request->caller = reinterpret_cast<CallerId>(this);
    part->request = model_.Submit(*std::move(request),
                                  [this, &part = *part](absl::StatusOr<InferenceReply> reply) {
                                    Complete(part, std::move(reply));
                                  });
  }
}

void LocalJob::Complete(Part& part, absl::StatusOr<InferenceReply> reply) {
  const Progress& progress = *part.of;
  if (on_run_)
    on_run_(*progress.call, progress.slices.empty() ? 1 : progress.slices[part.slice].items.size);
  const int64_t bytes = reply.ok() ? ReplyBytes(*reply) : 0;
  part.reply = std::move(reply);
  const MutexLock lock(mutex_);
  part.has_run = true;
  part.bytes += bytes;
  bytes_ += bytes;
  largest_reply_ = std::max(largest_reply_, bytes);
  if (--running_ == 0 || &part == window_.front().get()) ready_.NotifyAll();
}

void LocalJob::Close() {
  const MutexLock lock(mutex_);
  closed_ = true;
  ready_.NotifyAll();
}

bool LocalJob::IsReady() {
  const MutexLock lock(mutex_);
  return !window_.empty() && window_.front()->has_run;
}

bool LocalJob::IsDone() {
  const MutexLock lock(mutex_);
  return closed_ && window_.empty() && !call_is_partly_in_;
}

std::shared_ptr<LocalJob::Part> LocalJob::TakePart(TimePoint until) {
  const MutexLock lock(mutex_);
  while (window_.empty() || !window_.front()->has_run) {
    if ((window_.empty() && closed_ && !call_is_partly_in_) || HasPassed(until)) return nullptr;
    ready_.WaitUntil(mutex_, until);
  }
  std::shared_ptr<Part> part = std::move(window_.front());
  window_.pop_front();
  rows_ -= part->rows;
  bytes_ -= part->bytes;
  room_.NotifyAll();
  return part;
}

void LocalJob::Collect(Part& part) const {
  LocalCall& call = *part.of->call;
  WireCall& wire = part.of->wire;
  if (!call.outputs.ok()) return;
  call.outputs = Catching([&]() -> absl::StatusOr<std::vector<WireOutput>> {
    ABSL_RETURN_IF_ERROR(part.reply.status());
    call.truncated |= part.reply->truncated;
    ABSL_RETURN_IF_ERROR(
        wire.Collect(model_, call.request, part.slice, *std::move(part.reply)).status());
    return part.is_last ? wire.Outputs(model_, call.request) : std::vector<WireOutput>();
  });
}

std::shared_ptr<LocalCall> LocalJob::Take(TimePoint until) {
  while (const std::shared_ptr<Part> part = TakePart(until)) {
    if (part->is_last) {
      Collect(*part);
      if (IsFeeding()) {
        const MutexLock lock(feeding_);
        Feed();
      }
      return part->of->call;
    }
    // The call's later slices may be being decoded.
    const MutexLock lock(feeding_);
    Collect(*part);
    Feed();
    if (HasPassed(until)) break;
  }
  return nullptr;
}

void LocalJob::Cancel() {
  cancelled_ = true;
  const MutexLock feeding(feeding_);
  Feed();
  std::vector<RequestId> requests;
  {
    const MutexLock lock(mutex_);
    for (const std::shared_ptr<Part>& part : window_) {
      if (!part->has_run) requests.push_back(part->request);
    }
    room_.NotifyAll();
  }
  for (const RequestId request : requests) model_.Cancel(request);
  const MutexLock lock(mutex_);
  while (running_ > 0) ready_.Wait(mutex_);
}

}  // namespace lengthwise
