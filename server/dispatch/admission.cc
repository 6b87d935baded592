// An exchange's steps up to the point at which it has all the memory that it will need.
#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"

#include "core/rows/stack.h"
#include "server/dispatch/exchange.h"

namespace lengthwise {
namespace {

constexpr double kReplyBytes = 256;  // Besides its outputs.

}  // namespace

absl::Status Exchange::Full(bool stopping) {
  return absl::UnavailableError(
      stopping
          ? "the server is stopping; retry elsewhere"
          : "waiting requests have filled their part of memory_budget; retry later or elsewhere");
}

absl::Status Exchange::Open() {
  ABSL_ASSIGN_OR_RETURN(envelope_, codec_.Open());
  phase_ = Phase::kInspecting;
  ABSL_RETURN_IF_ERROR(FindModel());
  if (!pass_) return Full(/*stopping=*/true);
  bytes_ = envelope_.bytes;
  const int64_t bytes = envelope_.bytes + kRequestBytes;
  if (request_memory_)
    return request_memory_->TryResize(bytes) ? absl::OkStatus() : Full(/*stopping=*/false);
  std::optional<Reservation> memory = dispatcher_.request_memory_.TryReserve(peer_, bytes);
  if (!memory) return Full(/*stopping=*/false);
  request_memory_.emplace(*std::move(memory));
  return absl::OkStatus();
}

absl::Status Exchange::FindModel() {
  ABSL_ASSIGN_OR_RETURN(listing_, dispatcher_.repository_.Find(envelope_.model, envelope_.version));
  metrics_ = listing_->metrics;
  if (record_)
    std::tie(record_->model, record_->version) = std::tie(listing_->name, listing_->version);
  return absl::OkStatus();
}

absl::Status Exchange::Inspect() {
  Reach(milestones_.opened);
  if (listing_ == nullptr) ABSL_RETURN_IF_ERROR(FindModel());
  ABSL_RETURN_IF_ERROR(listing_->model().status());
  ABSL_ASSIGN_OR_RETURN(outline_, codec_.Inspect(model()));
  if (outline_.timeout) deadline_ = std::min(deadline_, arrived_ + *outline_.timeout);
  if (record_ && envelope_.has_text) record_->tokenizing = {.start = Now(), .end = Now()};
  phase_ = Phase::kSurveying;
  return absl::OkStatus();
}

absl::Status Exchange::Survey() {
  const TimePoint began = Now();
  if (!sizes_.empty() && began >= deadline_)
    return absl::DeadlineExceededError("the deadline passed while the request was being read");
  ABSL_ASSIGN_OR_RETURN(InferenceRequest request, codec_.Decode(model(), sizes_.size()));
  const TimePoint ended = Now();
  summary_.decoding += ended - began;
  if (record_ && record_->tokenizing) record_->tokenizing->end = ended;
  summary_.truncated |= request.items.truncated();

  const bool keeps_all = kept_.size() == sizes_.size();
  Sizes& sizes = sizes_.emplace_back(Sizes{.rows = std::ssize(request.items.rows())});
  sizes.input_bytes = kRowBytes * sizes.rows + request.items.kept_bytes();
  // One slice's outputs become its reply. Those of several wait for their turn to.
  const bool is_alone = outline_.slices.size() == 1;
  for (const Row& row : is_alone ? std::span<const Row>() : request.items.rows()) {
    const int64_t longest = row.lengths.empty() ? 1 : std::ranges::max(row.lengths);
    sizes.output_bytes += static_cast<int64_t>(
        std::min(OutputBytes(model().signature(), static_cast<double>(longest)), 0x1p40));
  }
  const int64_t bytes = kept_bytes_ + sizes.input_bytes;
  if (is_alone || (keeps_all && bytes <= dispatcher_.budget_.window_bytes() / 2 &&
                   (has_waited_ || TryHold(bytes)))) {
    kept_bytes_ = bytes;
    kept_.push_back(std::move(request));
  }
  return absl::OkStatus();
}

absl::Status Exchange::Reserve() {
  const MemoryBudget& budget = dispatcher_.budget_;
  const auto [expected, least] = codec_.Weigh();
  if (!outline_.streams && least > static_cast<double>(budget.most_whole_bytes()))
    return RefuseReply(least, outline_.slices.back().items.end());
  const int64_t most =
      outline_.streams && sizes_.size() > 1 ? budget.window_bytes() / 2 : budget.most_whole_bytes();
  expected_reply_bytes_ = expected + kReplyBytes;
  int64_t flight = 0;
  for (size_t slice = 0; slice < sizes_.size(); ++slice) flight += FlightBytes(slice);
  const int64_t bytes =
      std::max(std::min(flight, budget.window_bytes() / 2), kept_bytes_) +
      static_cast<int64_t>(std::min(listing_->served->CorrectReplyBytes(expected_reply_bytes_),
                                    static_cast<double>(most)));
  bytes_ = envelope_.bytes + bytes;
  if (has_waited_ && reply_memory_) {
    reply_memory_->Resize(bytes);
  } else if (!TryHold(bytes)) {
    AwaitMemory(bytes);
    return absl::OkStatus();
  }
  phase_ = Phase::kRunning;
  Reach(milestones_.admitted);
  return absl::OkStatus();
}

// While a slice is handed over, the engine and the reply each have a copy of its outputs.
int64_t Exchange::FlightBytes(size_t slice) const {
  return sizes_[slice].input_bytes + 2 * sizes_[slice].output_bytes;
}

bool Exchange::TryHold(int64_t bytes) {
  if (reply_memory_) return reply_memory_->TryResize(bytes);
  std::optional<Reservation> memory = dispatcher_.reply_memory_.TryReserve(peer_, bytes);
  if (memory) reply_memory_.emplace(*std::move(memory));
  return reply_memory_.has_value();
}

// It holds nothing meanwhile that another might wait for: no memory, and no old version.
void Exchange::AwaitMemory(int64_t bytes) {
  phase_ = Phase::kAwaitingMemory;
  kept_.clear();
  kept_bytes_ = 0;
  sizes_.clear();
  summary_ = {};
  reply_memory_.reset();
  listing_.reset();
  wait_ = dispatcher_.reply_memory_.Await(peer_, bytes,
                                          [self = shared_from_this()](Reservation memory) {
                                            {
                                              const MutexLock lock(self->mutex_);
                                              self->granted_.emplace(std::move(memory));
                                            }
                                            self->Advance(kNoAllowance);
                                          });
  if (deadline_ == kNever) return;
  alarm_ = dispatcher_.alarms_.Set(deadline_, [weak = weak_from_this()] {
    if (const std::shared_ptr<Exchange> self = weak.lock()) {
      self->Fail(absl::DeadlineExceededError(
                     "the deadline passed while the request waited for room for its reply"),
                 kNoAllowance);
    }
  });
}

absl::Status Exchange::Resume() {
  StopWaiting();
  has_waited_ = true;
  phase_ = Phase::kInspecting;
  return absl::OkStatus();
}

void Exchange::StopWaiting() {
  if (const auto wait = std::exchange(wait_, {})) dispatcher_.reply_memory_.Abandon(peer_, *wait);
  if (const auto alarm = std::exchange(alarm_, {})) dispatcher_.alarms_.Cancel(*alarm);
  const MutexLock lock(mutex_);
  if (granted_) reply_memory_.emplace(*std::move(granted_));
  granted_.reset();
}

absl::Status Exchange::RefuseReply(double bytes, int64_t of_items) const {
  const auto most = static_cast<double>(dispatcher_.budget_.most_whole_bytes());
  const auto fit = static_cast<int64_t>(static_cast<double>(of_items) * most / bytes);
  return PastLimit(
      Limit::kReplyBytes,
      absl::StrFormat("the reply would take %.0f MiB, and one may take %.0f, a sixth of "
                      "memory_budget; %s, or raise that",
                      bytes / 0x1p20, most / 0x1p20,
                      fit > 0 ? absl::StrFormat("send at most %d of these items at once", fit)
                              : "send a shorter item"));
}

}  // namespace lengthwise
