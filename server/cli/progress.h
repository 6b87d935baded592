// Shows how far a long job has come.
#ifndef LENGTHWISE_SERVER_CLI_PROGRESS_H_
#define LENGTHWISE_SERVER_CLI_PROGRESS_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <ostream>

#include "core/base/clock.h"

namespace lengthwise {

// A bar that redraws itself on a terminal; elsewhere, a line now and then. Any thread may call
// Advance, and one thread the rest.
class Progress {
 public:
  // `total_bytes` is the size of the input, or 0 if that is unknown. `redraw` needs a terminal.
  Progress(int64_t total_bytes, std::ostream& out, bool redraw, const Clock& clock = Clock::Real());

  // One more line, of `bytes`, has run. Call it then, and not when its turn to be written comes:
  // one slow line can hold up thousands.
  void Advance(int64_t bytes) {
    bytes_ += bytes;
    ++lines_;
  }

  void DrawIfDue(int64_t failures);
  void Finish(int64_t failures);

  int64_t lines() const { return lines_; }

 private:
  struct Mark {
    TimePoint time;
    int64_t bytes = 0;
  };

  void Draw(double share, int64_t failures) const;

  const int64_t total_bytes_;
  std::ostream& out_;
  const bool redraw_;
  const Clock& clock_;
  const TimePoint began_;
  std::deque<Mark> marks_;  // One for each recent drawing. The time left goes by their pace.
  std::atomic<int64_t> bytes_ = 0;
  std::atomic<int64_t> lines_ = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_CLI_PROGRESS_H_
