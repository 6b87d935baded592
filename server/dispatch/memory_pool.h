// Some bytes, shared among connections so that none can take them all.
#ifndef LENGTHWISE_SERVER_DISPATCH_MEMORY_POOL_H_
#define LENGTHWISE_SERVER_DISPATCH_MEMORY_POOL_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"

#include "core/base/mutex.h"

namespace lengthwise {

// Tells one caller from another. See PeerOf.
using PeerId = size_t;

// A peer may hold up to four times what it leaves free, as in a switch's shared buffer. So one that
// has stopped reading keeps at most four fifths, and the others go on with the rest.
//
// It only counts; the memory itself comes from anywhere. Thread-safe.
class MemoryPool {
 public:
  // Counts for as long as it lives. The pool must outlive it.
  class Reservation {
   public:
    Reservation(Reservation&& other) noexcept
        : pool_(other.pool_), peer_(other.peer_), bytes_(std::exchange(other.bytes_, 0)) {}
    ~Reservation() { Resize(0); }

    // Never fails, since the memory is by then in use.
    void Resize(int64_t bytes);

    // By the rules of TryReserve, if it is to grow.
    [[nodiscard]] bool TryResize(int64_t bytes);

   private:
    friend class MemoryPool;

    Reservation(MemoryPool& pool, PeerId peer, int64_t bytes)
        : pool_(&pool), peer_(peer), bytes_(bytes) {}

    MemoryPool* pool_;
    PeerId peer_;
    int64_t bytes_;
  };

  // Called outside the pool's lock, on the thread that made room. It must be quick.
  using OnGranted = absl::AnyInvocable<void(Reservation) &&>;
  using WaitId = uint64_t;

  explicit MemoryPool(int64_t capacity) : capacity_(capacity) {}

  // Nothing if there is no room, or if it is not small and the peer has others waiting. More than
  // two thirds of the capacity counts as that much, or it might never fit.
  std::optional<Reservation> TryReserve(PeerId peer, int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);

  // Each peer's waiters are granted in order, possibly before this returns.
  WaitId Await(PeerId peer, int64_t bytes, OnGranted on_granted) ABSL_LOCKS_EXCLUDED(mutex_);

  // False if it is too late, and the waiter is or has been granted.
  bool Abandon(PeerId peer, WaitId wait) ABSL_LOCKS_EXCLUDED(mutex_);

  int64_t used() const ABSL_LOCKS_EXCLUDED(mutex_);
  int64_t waiting() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Waiter {
    int64_t bytes = 0;
    OnGranted on_granted;
  };

  bool Fits(PeerId peer, int64_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Count(PeerId peer, int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Add(PeerId peer, int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);

  const int64_t capacity_;
  mutable Mutex mutex_;
  int64_t used_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_map<PeerId, int64_t> held_ ABSL_GUARDED_BY(mutex_);
  std::map<PeerId, std::map<WaitId, Waiter>> waiters_ ABSL_GUARDED_BY(mutex_);
  WaitId last_wait_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_MEMORY_POOL_H_
