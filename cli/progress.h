// Shows on standard error how far a long job has come.
#ifndef LENGTHWISE_CLI_PROGRESS_H_
#define LENGTHWISE_CLI_PROGRESS_H_

#include <cstdint>
#include <string>

#include "core/base/time.h"

namespace lengthwise {

// A bar that redraws itself on a terminal; elsewhere, a line now and then. Not thread-safe.
class Progress {
 public:
  // `total_bytes` is the size of the input, or 0 if that is unknown. `redraw` needs a terminal.
  Progress(int64_t total_bytes, bool redraw);

  // One more line, of `bytes`, is done.
  void Advance(int64_t bytes, bool failed);
  void Finish();

  int64_t lines() const { return lines_; }
  int64_t failures() const { return failures_; }

 private:
  void Draw(double share) const;

  const int64_t total_bytes_;
  const bool redraw_;
  const TimePoint began_;
  TimePoint drawn_at_;
  int64_t bytes_ = 0;
  int64_t lines_ = 0;
  int64_t failures_ = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CLI_PROGRESS_H_
