// Any number of requests through a LocalModel, in order and in bounded memory.
#ifndef LENGTHWISE_LOCAL_LOCAL_JOB_H_
#define LENGTHWISE_LOCAL_LOCAL_JOB_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "local/local_model.h"

#include "core/base/mutex.h"
#include "core/model/wire_request.h"

namespace lengthwise {

// One request, and then its outcome. A subclass can own what the request borrows.
struct LocalCall {
  virtual ~LocalCall() = default;

  WireRequest request;
  int64_t bytes = 0;  // What its inputs hold, if that is freed with it.

  // A call that is added with an error here only keeps its place in the order.
  absl::StatusOr<std::vector<WireOutput>> outputs = std::vector<WireOutput>();
  bool truncated = false;
};

// Keeps a window of rows in the engine's queue, for the Grouper to choose from. A large call goes
// through the window in slices. Jobs on one model share its batches, and each counts as a caller.
//
//   while (more && job.HasRoom()) job.Add(NextCall());
//   if (auto call = job.Take(deadline)) Use(call->outputs);
//
// One thread at a time may add, and one may take. They may be the same. Any may cancel.
class LocalJob {
 public:
  static constexpr int64_t kMostRows = 2048;
  static constexpr int64_t kMostBytes = int64_t{256} << 20;

  // Told on any thread, as soon as some of a call's items have run.
  using OnRun = std::function<void(const LocalCall& call, int64_t items)>;

  explicit LocalJob(std::shared_ptr<const LocalModel> model, OnRun on_run = nullptr);
  ~LocalJob() { Cancel(); }

  // Whether a call may be added. It waits `until` then for room. A cancelled job always has room.
  bool HasRoom(TimePoint until = {}) ABSL_LOCKS_EXCLUDED(mutex_);

  // Requires HasRoom. It tokenizes, but never waits for the model.
  void Add(std::shared_ptr<LocalCall> call) ABSL_LOCKS_EXCLUDED(feeding_, mutex_);

  // No more will be added.
  void Close() ABSL_LOCKS_EXCLUDED(mutex_);

  // The oldest call, with its outcome. Null if that is not ready by `until`, or if the job is done.
  std::shared_ptr<LocalCall> Take(TimePoint until = kNever) ABSL_LOCKS_EXCLUDED(feeding_, mutex_);

  // Whether Take has something to do at once.
  bool IsReady() ABSL_LOCKS_EXCLUDED(mutex_);

  // Whether it is closed, and every call has been taken.
  bool IsDone() ABSL_LOCKS_EXCLUDED(mutex_);

  // Calls that have not run, and any that are added later, end as Cancelled. When it returns, no
  // request's memory is being read.
  void Cancel() ABSL_LOCKS_EXCLUDED(feeding_, mutex_);

 private:
  // A call on its way.
  struct Progress {
    std::shared_ptr<LocalCall> call;
    WireCall wire;
    Slices slices;
    size_t submitted = 0;
    TimePoint deadline = kNever;
  };

  // A slice in the window.
  struct Part {
    std::shared_ptr<Progress> of;
    size_t slice = 0;
    bool is_last = false;
    int64_t rows = 1;
    int64_t bytes = 0;
    RequestId request = 0;
    bool has_run = false;
    absl::StatusOr<InferenceReply> reply;
  };

  bool IsFeeding() ABSL_LOCKS_EXCLUDED(mutex_);
  bool HasRoomForSlice() ABSL_LOCKS_EXCLUDED(mutex_);
  void Feed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(feeding_) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<InferenceRequest> Decode(Progress& progress) const;
  void Complete(Part& part, absl::StatusOr<InferenceReply> reply) ABSL_LOCKS_EXCLUDED(mutex_);
  std::shared_ptr<Part> TakePart(TimePoint until) ABSL_LOCKS_EXCLUDED(mutex_);
  void Collect(Part& part) const;
  bool WindowHasRoom() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<const LocalModel> owner_;
  const Model& model_;
  const OnRun on_run_;
  std::atomic<bool> cancelled_ = false;

  Mutex feeding_ ABSL_ACQUIRED_BEFORE(mutex_);
  std::shared_ptr<Progress> unfed_ ABSL_GUARDED_BY(feeding_);  // It has slices still to submit.

  Mutex mutex_;
  Condition room_;
  Condition ready_;
  std::deque<std::shared_ptr<Part>> window_ ABSL_GUARDED_BY(mutex_);
  int64_t rows_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t running_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t largest_reply_ ABSL_GUARDED_BY(mutex_) = 0;
  bool call_is_partly_in_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_LOCAL_LOCAL_JOB_H_
