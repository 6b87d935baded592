// A call of many requests, whose replies go out in the same order, for a transport to derive from.
#ifndef LENGTHWISE_SERVER_DISPATCH_STREAM_REACTOR_H_
#define LENGTHWISE_SERVER_DISPATCH_STREAM_REACTOR_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

#include "absl/status/status.h"

#include "core/base/mutex.h"
#include "server/dispatch/dispatcher.h"

namespace lengthwise {

// Its requests batch with everyone's. It reads each only once the last has room for its reply, or
// later ones could take the memory that the oldest waits for, and never be sent.
//
// It must be owned by a shared_ptr, and keeps itself alive from
// Start to Release. Thread-safe.
class StreamReactor : public std::enable_shared_from_this<StreamReactor> {
 public:
  // It stops reading while this many replies are owed, as when its caller reads none, or while they
  // and their requests hold this many bytes. A reply counts from before it is made.
  static constexpr size_t kMostOwed = 1024;
  static constexpr int64_t kMostOwedBytes = int64_t{64} << 20;

  // If `errors_end_it`, a request that fails ends the call, and otherwise gets an error as its
  // reply.
  StreamReactor(Dispatcher& dispatcher, const Caller& caller, bool errors_end_it)
      : dispatcher_(dispatcher), caller_(caller), errors_end_it_(errors_end_it) {}

  // If `refusal` is an error, the call ends with it at once.
  void Start(const absl::Status& refusal) ABSL_LOCKS_EXCLUDED(mutex_);

  // The outcomes of BeginRead and BeginWrite. A null message is the end of them.
  void MessageRead(std::unique_ptr<Codec> message) ABSL_LOCKS_EXCLUDED(mutex_);
  void MessageWritten(bool ok) ABSL_LOCKS_EXCLUDED(mutex_);

  // Ends it with `why`, if it owes no reply.
  bool EndIfIdle(const absl::Status& why) ABSL_LOCKS_EXCLUDED(mutex_);

  void Cancel() ABSL_LOCKS_EXCLUDED(mutex_);

  // After End, once the transport will call nothing more.
  void Release() ABSL_LOCKS_EXCLUDED(mutex_);

 protected:
  ~StreamReactor() = default;

 private:
  // One request and its reply.
  struct Owed {
    std::unique_ptr<Codec> message;
    std::optional<Dispatcher::Pending> pending;  // Set once the dispatcher has returned it.
    std::optional<absl::Status> status;          // Set once it is answered.
    bool admitted = false;
    int64_t bytes = 0;
  };

  // These are called under a lock, and must not call back. At most one read and one write are
  // under way at a time. End is called exactly once, and last.
  virtual void BeginRead() = 0;
  virtual void BeginWrite(Codec& message, const absl::Status& status) = 0;
  virtual void End(const absl::Status& status) = 0;

  void Recount(Owed& owed) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DropOldest() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Dispatcher& dispatcher_;
  const Caller caller_;
  const bool errors_end_it_;

  Mutex mutex_;
  std::shared_ptr<StreamReactor> self_ ABSL_GUARDED_BY(mutex_);
  std::deque<Owed> owed_ ABSL_GUARDED_BY(mutex_);
  int64_t owed_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status outcome_ ABSL_GUARDED_BY(mutex_);  // Once an error, nothing more is read or written.
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;  // Until the dispatcher has the message.
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool reads_ended_ ABSL_GUARDED_BY(mutex_) = false;
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_STREAM_REACTOR_H_
