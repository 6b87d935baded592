#include "server/dispatch/exchange.h"

#include <utility>

#include "core/base/catching.h"
#include "core/engine/open_request.h"

namespace lengthwise {

Exchange::Exchange(Dispatcher& dispatcher, const Caller& caller, Codec& codec,
                   Dispatcher::Done done, Dispatcher::Milestones milestones)
    : dispatcher_(dispatcher),
      peer_(caller.peer),
      callers_deadline_(caller.deadline),
      codec_(codec),
      done_(std::move(done)),
      milestones_(std::move(milestones)),
      deadline_(caller.deadline) {
  if (Telemetry* const telemetry = dispatcher.telemetry_)
    record_ = std::make_unique<RequestRecord>(OpenRecord(*telemetry, caller, arrived_));
}

Exchange::~Exchange() {
  if (!record_) return;
  record_->whole.end = Now();
  IgnoringErrors([this] { dispatcher_.telemetry_->Record(std::move(*record_)); });
}

// A message that has to wait for a thread counts meanwhile. If there is no room for a small one,
// Open refuses it, with its model and its id.
void Exchange::Start() {
  pass_ = dispatcher_.in_flight_.Enter();
  arrival_ = codec_.Measure();
  if (arrival_.work_bytes > kAllowance) {
    auto memory = dispatcher_.request_memory_.TryReserve(peer_, arrival_.bytes + kRequestBytes);
    if (!memory || !pass_) return Fail(Full(/*stopping=*/!pass_), kAllowance);
    request_memory_.emplace(*std::move(memory));
  }
  Advance(kAllowance);
}

void Exchange::Cancel() { Fail(WhyCancelled(arrived_, callers_deadline_, Now()), kAllowance); }

void Exchange::Fail(const absl::Status& why, int64_t allowance) {
  {
    const MutexLock lock(mutex_);
    failure_.Update(why);
  }
  Advance(allowance);
}

void Exchange::Advance(int64_t allowance) {
  if (const MutexLock lock(mutex_); std::exchange(driving_, true)) return;
  Drive(allowance);
}

void Exchange::Drive(int64_t allowance) {
  while (true) {
    std::optional<Step> step;
    {
      const MutexLock lock(mutex_);
      step = NextStep();
      driving_ = step.has_value();
    }
    if (!step) return;
    allowance -= step->work_bytes;
    if (allowance >= 0) {
      Take(*step);
      continue;
    }
    return dispatcher_.ThreadsFor(step->work_bytes, outline_.slices.size() > 1)
        .Post(peer_, [self = shared_from_this(), step = *step] {
          self->Take(step);
          self->Drive(kAllowance);
        });
  }
}

void Exchange::Take(Step step) {
  const absl::Status status = Catching([&] { return (this->*step.run)(); });
  if (status.ok()) return;
  const MutexLock lock(mutex_);
  failure_.Update(status);
}

std::optional<Exchange::Step> Exchange::NextStep() {
  if (phase_ == Phase::kEnded) return std::nullopt;
  if (!failure_.ok()) {
    // Rows that run are being read, so the codec has to last until they are answered.
    if (unanswered_ == 0) return Step{&Exchange::Abort};
    return withdrawn_ ? std::nullopt : std::optional(Step{&Exchange::Withdraw});
  }
  switch (phase_) {
    case Phase::kOpening:
      return Step{&Exchange::Open, arrival_.work_bytes};
    case Phase::kInspecting:
      return Step{&Exchange::Inspect, envelope_.has_text ? envelope_.bytes : 0};
    case Phase::kSurveying:
      if (sizes_.size() == outline_.slices.size()) return Step{&Exchange::Reserve};
      return Step{&Exchange::Survey, outline_.slices[sizes_.size()].work_bytes};
    case Phase::kAwaitingMemory:
      return granted_ ? std::optional(Step{&Exchange::Resume}) : std::nullopt;
    default:
      return NextStepOfRun();
  }
}

// Submitting comes first, since it keeps the device busy.
std::optional<Exchange::Step> Exchange::NextStepOfRun() {
  const size_t slices = sizes_.size();
  if (submitted_ < slices && (runs_.empty() || (flight_bytes_ + FlightBytes(submitted_) <=
                                                    dispatcher_.budget_.window_bytes() / 2 &&
                                                (unanswered_ == 0 || model().WantsSlices())))) {
    return Step{&Exchange::Submit,
                kept_.empty() ? outline_.slices[submitted_].work_bytes
                              : (submitted_ > 0 ? kRowBytes * sizes_[submitted_].rows : 0)};
  }
  if (sending_) return std::nullopt;
  const auto reply_bytes = static_cast<int64_t>(expected_reply_bytes_);
  if (collected_ == slices) return Step{&Exchange::Encode, outline_.streams ? 0 : reply_bytes};
  if (!runs_.front().reply) return std::nullopt;
  // A span is found in its text, which is tokenized again for that.
  const std::optional<Task> task = model().pipeline().own_task();
  const bool reads_text = task == Task::kTag || task == Task::kAnswer;
  return Step{&Exchange::Collect, (reads_text ? outline_.slices[collected_].work_bytes : 0) +
                                      reply_bytes / static_cast<int64_t>(slices)};
}

absl::Status Exchange::Withdraw() {
  withdrawn_ = true;
  for (const Run& run : runs_) model().Cancel(run.id);
  return absl::OkStatus();
}

absl::Status Exchange::Abort() {
  absl::Status why;
  {
    const MutexLock lock(mutex_);
    why = failure_;
  }
  StopWaiting();
  kept_.clear();
  runs_.clear();
  reply_memory_.reset();
  if (IsNotFinite(why)) metrics_->AnswerNotFinite();
  dispatcher_.limits_.Note(why);
  Finish(why);
  return absl::OkStatus();
}

void Exchange::Finish(const absl::Status& status) {
  phase_ = Phase::kEnded;
  ModelMetrics& metrics = metrics_ != nullptr ? *metrics_ : dispatcher_.repository_.unmatched();
  metrics.RequestFinished(status.code(), Now() - arrived_);
  if (record_) {
    record_->code = status.code();
    record_->http_status = codec_.HttpStatus(status);
    const MutexLock lock(mutex_);
    record_->timings = summary_.timings;
  }
  listing_.reset();
  Reach(milestones_.opened);
  Reach(milestones_.admitted);
  std::exchange(done_, nullptr)(status);
}

}  // namespace lengthwise
