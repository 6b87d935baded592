// Takes a request from any transport to its model, and the reply back.
#ifndef LENGTHWISE_SERVER_DISPATCH_DISPATCHER_H_
#define LENGTHWISE_SERVER_DISPATCH_DISPATCHER_H_

#include <cstdint>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"

#include "server/dispatch/alarms.h"
#include "server/dispatch/codec.h"
#include "server/dispatch/in_flight.h"
#include "server/dispatch/limit_log.h"
#include "server/dispatch/memory_budget.h"
#include "server/dispatch/memory_pool.h"
#include "server/dispatch/repository.h"
#include "server/dispatch/telemetry.h"
#include "server/dispatch/thread_pool.h"

namespace lengthwise {

class Exchange;

// It finds the version and keeps that loaded, holds the request and its reply to the memory budget,
// has the codec's work done on threads at which callers take turns, and counts the result once.
// Thread-safe.
//
// A request is refused if there is no room for it. Room for its reply is set aside before it runs,
// and it waits for that if need be, so a caller that reads slowly is slowed down and loses nothing.
class Dispatcher {
 public:
  // Each that is set is called exactly once, on any thread, and before Done.
  struct Milestones {
    absl::AnyInvocable<void() &&> opened;    // The message has been parsed, or never will be.
    absl::AnyInvocable<void() &&> admitted;  // The request will wait for no more memory.
  };

  using Done = absl::AnyInvocable<void(const absl::Status&) &&>;

  // Keep it until the reply has been sent: it holds that memory, and a shutdown waits for it.
  class Pending {
   public:
    // Harmless once the request has been answered.
    void Cancel() const;

    // What the request and its reply hold, or are about to.
    int64_t bytes() const;

   private:
    friend class Dispatcher;

    std::shared_ptr<Exchange> exchange_;
  };

  struct Memory {
    int64_t budget = 0;
    int64_t requests = 0;
    int64_t replies = 0;
    int64_t waiting = 0;  // Requests, for room for their replies.
  };

  // For steps that take a moment, and for longer ones.
  struct Threads {
    int quick = 1;
    int slow = 1;
  };

  // `repository` and any `telemetry` must outlive it, and it must outlive the repository's models.
  Dispatcher(Repository& repository, const MemoryBudget& budget, Threads threads,
             Telemetry* telemetry = nullptr);

  // Does not wait. Calls `done` exactly once, possibly before it returns but never on a model's
  // worker, and touches `codec` no more after that.
  [[nodiscard]] Pending Infer(const Caller& caller, Codec& codec, Done done,
                              Milestones milestones = {});

  // For a call that is turned away before it has a message.
  void CountRefusal(const Caller& caller, const absl::Status& why, int http_status = 0);

  // Whether it has a use for a Caller's trace headers.
  bool has_telemetry() const { return telemetry_ != nullptr; }

  // Refuses new requests, and then waits until no Pending is left.
  void Close() { in_flight_.Close(); }
  void WaitForAll() const { in_flight_.WaitForAll(); }

  Memory memory() const;
  Threads threads() const { return threads_; }
  const MemoryBudget& budget() const { return budget_; }
  LimitLog& limits() const { return limits_; }

 private:
  friend class Exchange;

  // So a small step never waits for a large one, and only one at a time takes much memory.
  ThreadPool& ThreadsFor(int64_t work_bytes, bool of_many);

  Repository& repository_;
  const MemoryBudget budget_;
  const Threads threads_;
  Telemetry* const telemetry_;
  InFlight in_flight_;
  MemoryPool request_memory_;
  MemoryPool reply_memory_;
  mutable LimitLog limits_;
  // Last, since their tasks use the rest.
  Alarms alarms_;
  ThreadPool quick_threads_;
  ThreadPool slow_threads_;
  ThreadPool bulky_thread_{1};
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_DISPATCHER_H_
