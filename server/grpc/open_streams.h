// The streams that are open, held to a limit at which idle ones give way.
#ifndef LENGTHWISE_SERVER_GRPC_OPEN_STREAMS_H_
#define LENGTHWISE_SERVER_GRPC_OPEN_STREAMS_H_

#include <atomic>
#include <cstdint>
#include <list>
#include <optional>

#include "absl/status/status.h"

#include "core/base/mutex.h"
#include "server/dispatch/limit_log.h"
#include "server/dispatch/stream_reactor.h"

namespace lengthwise {

// Thread-safe.
class OpenStreams {
 public:
  struct Entry {
    StreamReactor* stream = nullptr;
    std::atomic<bool> used = true;  // Set for each request. It spares the stream one round.
    std::optional<std::list<Entry*>::iterator> place;
  };

  OpenStreams(int64_t most, LimitLog& limits) : most_(most), limits_(limits) {}

  // Unavailable if it is full, and each of the others owes a reply.
  absl::Status Enter(Entry& entry) ABSL_LOCKS_EXCLUDED(mutex_);

  // Harmless if it has not entered, or has given way.
  void Leave(Entry& entry) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  bool EndAnIdleOne() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t most_;
  LimitLog& limits_;
  Mutex mutex_;
  std::list<Entry*> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_OPEN_STREAMS_H_
