// One request, from its message to the end of its reply.
#ifndef LENGTHWISE_SERVER_DISPATCH_EXCHANGE_H_
#define LENGTHWISE_SERVER_DISPATCH_EXCHANGE_H_

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <utility>

#include "absl/container/inlined_vector.h"

#include "server/dispatch/dispatcher.h"

namespace lengthwise {

//   open -> inspect -> survey each slice -> reserve -> submit and collect each slice -> encode
//
// The survey decodes every slice before any runs, so a bad item fails the request at once, and the
// size of the reply is known. Slices then run as far as a window of memory allows, and a reply that
// outgrows that window is sent as it is made.
//
// It moves in steps, one at a time. Events only note what has happened, and then Advance.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(Dispatcher& dispatcher, const Caller& caller, Codec& codec, Dispatcher::Done done,
           Dispatcher::Milestones milestones);

  // The transport keeps it until the reply has been sent.
  ~Exchange();

  void Start() ABSL_LOCKS_EXCLUDED(mutex_);
  void Cancel() ABSL_LOCKS_EXCLUDED(mutex_);
  int64_t bytes() const { return bytes_; }

 private:
  using Reservation = MemoryPool::Reservation;

  enum class Phase : uint8_t {
    kOpening,
    kInspecting,
    kSurveying,
    kAwaitingMemory,
    kRunning,
    kEnded
  };

  struct Step {
    absl::Status (Exchange::*run)() = nullptr;
    int64_t work_bytes = 0;
  };

  struct Sizes {
    int64_t rows = 0;
    int64_t input_bytes = 0;
    int64_t output_bytes = 0;
  };

  // A slice from its submission until it is collected.
  struct Run {
    RequestId id = 0;
    Timings timings;
    std::optional<absl::StatusOr<InferenceReply>> reply;  // Guarded by `mutex_`.
  };

  // exchange.cc
  void Advance(int64_t allowance) ABSL_LOCKS_EXCLUDED(mutex_);
  void Drive(int64_t allowance) ABSL_LOCKS_EXCLUDED(mutex_);
  void Take(Step step) ABSL_LOCKS_EXCLUDED(mutex_);
  void Fail(const absl::Status& why, int64_t allowance) ABSL_LOCKS_EXCLUDED(mutex_);
  std::optional<Step> NextStep() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<Step> NextStepOfRun() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Withdraw();
  absl::Status Abort() ABSL_LOCKS_EXCLUDED(mutex_);
  void Finish(const absl::Status& status);

  // admission.cc
  static absl::Status Full(bool stopping);
  absl::Status Open();
  absl::Status FindModel();
  absl::Status Inspect();
  absl::Status Survey();
  absl::Status Reserve();
  bool TryHold(int64_t bytes);
  void AwaitMemory(int64_t bytes);
  absl::Status Resume() ABSL_LOCKS_EXCLUDED(mutex_);
  void StopWaiting();
  absl::Status RefuseReply(double bytes, int64_t of_items) const;

  // slice_run.cc
  absl::Status Submit() ABSL_LOCKS_EXCLUDED(mutex_);
  void OnReply(Run& run, absl::StatusOr<InferenceReply> reply) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Collect() ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Encode();

  const Model& model() const { return listing_->served->model(); }
  int64_t FlightBytes(size_t slice) const;
  static void Reach(absl::AnyInvocable<void() &&>& milestone) {
    if (milestone) std::exchange(milestone, nullptr)();
  }
  static TimePoint Now() { return std::chrono::steady_clock::now(); }

  // How much work a thread may do before it hands the request on: a transport's, which so spares a
  // small request the hand-over; and a model's worker, or any other that has no time.
  static constexpr int64_t kAllowance = int64_t{128} << 10;
  static constexpr int64_t kNoAllowance = -1;

  // What the server and a transport keep for each request, and for each row, besides tensors.
  static constexpr int64_t kRequestBytes = int64_t{16} << 10;
  static constexpr int64_t kRowBytes = int64_t{1} << 10;

  InFlight::Pass pass_;  // First, so that it is given up last.
  Dispatcher& dispatcher_;
  const PeerId peer_;
  const TimePoint arrived_ = Now();
  const TimePoint callers_deadline_;
  Codec& codec_;
  Dispatcher::Done done_;
  Dispatcher::Milestones milestones_;
  std::atomic<int64_t> bytes_ = 0;
  std::unique_ptr<RequestRecord> record_;  // If there is telemetry.

  // These belong to whichever thread is driving.
  Phase phase_ = Phase::kOpening;
  TimePoint deadline_;
  Codec::Arrival arrival_;
  Codec::Envelope envelope_;
  Codec::Outline outline_;
  Codec::Summary summary_;  // But while slices run, `mutex_` guards its timings.
  ListingPtr listing_;      // Keeps the model loaded until the reply is encoded, and no longer.
  std::shared_ptr<ModelMetrics> metrics_;
  std::optional<Reservation> request_memory_;
  std::optional<Reservation> reply_memory_;
  bool has_waited_ = false;
  std::optional<MemoryPool::WaitId> wait_;
  std::optional<Alarms::Id> alarm_;
  absl::InlinedVector<Sizes, 1> sizes_;  // Of the slices that have been surveyed.
  std::list<InferenceRequest> kept_;     // The first of those.
  int64_t kept_bytes_ = 0;
  double expected_reply_bytes_ = 0;
  std::list<Run> runs_;
  size_t submitted_ = 0;
  size_t collected_ = 0;
  RequestId first_id_ = 0;
  TimePoint first_submitted_;
  int64_t flight_bytes_ = 0;
  int64_t unsent_bytes_ = 0;
  int64_t sent_bytes_ = 0;
  bool withdrawn_ = false;

  Mutex mutex_;
  bool driving_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::optional<Reservation> granted_ ABSL_GUARDED_BY(mutex_);
  int answered_ ABSL_GUARDED_BY(mutex_) = 0;
  int unanswered_ ABSL_GUARDED_BY(mutex_) = 0;
  bool sending_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_EXCHANGE_H_
