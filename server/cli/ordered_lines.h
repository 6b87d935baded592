// Puts results that finish in any order back into the order of their input, in bounded memory.
#ifndef LENGTHWISE_SERVER_CLI_ORDERED_LINES_H_
#define LENGTHWISE_SERVER_CLI_ORDERED_LINES_H_

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>

#include "core/base/mutex.h"

namespace lengthwise {

// One thread adds lines, any thread completes them, and one thread takes them. A Line has the
// members `rows`, `bytes` and `complete`.
template <typename Line>
class OrderedLines {
 public:
  OrderedLines(int64_t most_rows, int64_t most_bytes)
      : most_rows_(most_rows), most_bytes_(most_bytes) {}

  // Blocks until there is room, also for the results to come. An empty window has room for any
  // line.
  void Add(std::unique_ptr<Line> line) {
    const MutexLock lock(mutex_);
    while (!lines_.empty() &&
           (rows_ + line->rows > most_rows_ || bytes_ + line->bytes + Reserved() > most_bytes_)) {
      room_.Wait(mutex_);
    }
    ++incomplete_;
    rows_ += line->rows;
    bytes_ += line->bytes;
    lines_.push_back(std::move(line));
  }

  // `more_bytes` is what its result holds.
  void Complete(Line& line, int64_t more_bytes) {
    const MutexLock lock(mutex_);
    line.complete = true;
    --incomplete_;
    largest_result_ = std::max(largest_result_, more_bytes);
    line.bytes += more_bytes;
    bytes_ += more_bytes;
    if (&line == lines_.front().get()) next_ready_.NotifyAll();
  }

  // No more will be added.
  void Close() {
    const MutexLock lock(mutex_);
    closed_ = true;
    next_ready_.NotifyAll();
  }

  bool NextIsReady() {
    const MutexLock lock(mutex_);
    return !lines_.empty() && lines_.front()->complete;
  }

  // Blocks until the oldest line is complete. Null after the last.
  std::unique_ptr<Line> Take() {
    const MutexLock lock(mutex_);
    while (lines_.empty() ? !closed_ : !lines_.front()->complete) next_ready_.Wait(mutex_);
    if (lines_.empty()) return nullptr;
    std::unique_ptr<Line> line = std::move(lines_.front());
    lines_.pop_front();
    rows_ -= line->rows;
    bytes_ -= line->bytes;
    room_.NotifyAll();
    return line;
  }

 private:
  // Each result to come may be as large as the largest yet. Before the first, only a few are
  // risked.
  int64_t Reserved() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    constexpr int64_t kLinesRisked = 32;
    return incomplete_ * (largest_result_ > 0 ? largest_result_ : most_bytes_ / kLinesRisked);
  }

  const int64_t most_rows_;
  const int64_t most_bytes_;

  Mutex mutex_;
  Condition room_;
  Condition next_ready_;
  std::deque<std::unique_ptr<Line>> lines_ ABSL_GUARDED_BY(mutex_);
  int64_t rows_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t incomplete_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t largest_result_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_CLI_ORDERED_LINES_H_
