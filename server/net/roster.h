// A port's open connections, held to a limit at which idle ones give way.
#ifndef LENGTHWISE_SERVER_NET_ROSTER_H_
#define LENGTHWISE_SERVER_NET_ROSTER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"

#include "core/base/mutex.h"
#include "core/base/time.h"

namespace lengthwise {

// The sockets belong to others, gRPC among them, who close them without a word. So it knows each by
// the kernel's cookie, and looks only when it is full. Thread-safe.
class Roster {
  struct Unmark {
    void operator()(std::atomic<int32_t>* marks) const { --*marks; }
  };

 public:
  enum class Verdict : uint8_t { kAdmitted, kReplacedIdle, kFull };

  // A connection has a request in progress while one of these lives.
  using Busy = std::unique_ptr<std::atomic<int32_t>, Unmark>;

  explicit Roster(int64_t most) : most_(most), marks_(size_t{1} << 16) {}

  // If it is full, it shuts down the connection that has been idle the longest, if any is.
  Verdict Admit(int socket, uint16_t remote_port) ABSL_LOCKS_EXCLUDED(mutex_);

  // Two hosts may use one port. An idle connection is then spared, which does no harm.
  Busy MarkBusy(uint16_t remote_port);

  // Returns once each peer has acknowledged what had been sent to it. Closing a socket before that
  // can lose the end of a reply.
  void AwaitDelivery() ABSL_LOCKS_EXCLUDED(mutex_);

  int64_t most() const { return most_; }

 private:
  struct Entry {
    uint64_t cookie = 0;
    uint16_t remote_port = 0;
  };

  void Sweep() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool CloseIdlest() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t most_;
  std::vector<std::atomic<int32_t>> marks_;  // By remote port.

  Mutex mutex_;
  absl::flat_hash_map<int, Entry> entries_ ABSL_GUARDED_BY(mutex_);  // By descriptor.
  std::vector<int> by_idleness_ ABSL_GUARDED_BY(mutex_);             // The idlest last.
  TimePoint next_sweep_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_NET_ROSTER_H_
