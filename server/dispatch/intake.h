// Paces the reading of messages whose size is not known until they have been read.
#ifndef LENGTHWISE_SERVER_DISPATCH_INTAKE_H_
#define LENGTHWISE_SERVER_DISPATCH_INTAKE_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/status.h"

#include "core/base/clock.h"
#include "core/base/mutex.h"
#include "server/dispatch/memory_budget.h"
#include "server/dispatch/memory_pool.h"

namespace lengthwise {

// If a thousand large messages were read at once, memory would fill with parts of each before any
// was whole. So only a few are read at a time, and flow control holds the others back at their
// senders. The number starts at what would fit if all were of the largest size allowed, grows while
// calls have to wait, and never passes what fits at the largest size seen lately. Nor does it pass
// what would fill the whole part, should all turn out to be of the largest size allowed.
//
// Peers take turns, and none has over half of the reads, so one that freezes holds up no other.
//
// It plans for half of one part of the budget. A transport must itself refuse to hold
// more than that part, for when the plan is wrong. Thread-safe.
class Intake {
 public:
  // One call's place.
  class Reader {
   public:
    // Its turn has come. Called outside the lock, on any thread.
    virtual void BeginRead() = 0;

   protected:
    ~Reader() = default;

   private:
    friend class Intake;

    PeerId peer_ = 0;
    std::optional<std::list<Reader*>::iterator> place_;  // While it waits.
    int64_t epoch_ = 0;                                  // Its line's, when it began.
  };

  // `clock` must outlive it.
  explicit Intake(const MemoryBudget& budget, const Clock& clock = Clock::Real());

  // How much of a message a transport may let its sender send unasked.
  int64_t prefetch_bytes() const { return prefetch_bytes_; }

  // Calls BeginRead now or later, unless too many calls wait: then Unavailable.
  absl::Status Enter(Reader& reader, PeerId peer) ABSL_LOCKS_EXCLUDED(mutex_);

  // False if it is not waiting.
  bool Abandon(Reader& reader) ABSL_LOCKS_EXCLUDED(mutex_);

  // Its read has ended, with a message of `bytes` or with none.
  void Leave(const Reader& reader, int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);

  // Call a few times a second. If calls wait and none of a peer's reads has ended for a while,
  // those are taken to have frozen. Its reads then count against nobody else until one ends.
  void PassStalledReads() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  static constexpr Duration kFirstPatience = std::chrono::seconds(1);

  // One peer's calls.
  struct Line {
    std::list<Reader*> waiting;
    int64_t open = 0;     // Reads under way,
    int64_t reading = 0;  // and those of them that began in this epoch.
    int64_t epoch = 0;    // Each stall begins another.
    bool stalled = false;
    bool in_rota = false;
    std::optional<TimePoint> quiet_since;
    Duration patience = kFirstPatience;
  };

  bool MayRead(const Line& line) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Begin(Reader& reader, Line& line) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<Reader*> TakeTurns() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Clock& clock_;
  const int64_t part_;
  const int64_t prefetch_bytes_;
  const int64_t resting_window_;
  const int64_t widest_window_;

  Mutex mutex_;
  absl::node_hash_map<PeerId, Line> lines_ ABSL_GUARDED_BY(mutex_);
  std::deque<PeerId> rota_ ABSL_GUARDED_BY(mutex_);  // Each peer that has calls waiting.
  int64_t waiting_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t reading_ ABSL_GUARDED_BY(mutex_) = 0;  // In lines that have not stalled.
  int64_t largest_ ABSL_GUARDED_BY(mutex_);      // Of recent messages.
  int64_t window_ ABSL_GUARDED_BY(mutex_);       // How many may be read at once.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_INTAKE_H_
