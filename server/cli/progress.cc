#include "server/cli/progress.h"

#include <algorithm>
#include <chrono>
#include <string>

#include "absl/strings/str_format.h"

namespace lengthwise {
namespace {

constexpr int kBarWidth = 30;
constexpr Duration kRedrawInterval = std::chrono::milliseconds(100);
constexpr Duration kLineInterval = std::chrono::seconds(5);

// The first seconds go to warming up and to filling the queue, and say little about the rest.
constexpr Duration kSettling = std::chrono::seconds(3);
constexpr Duration kPaceWindow = std::chrono::seconds(30);

}  // namespace

Progress::Progress(int64_t total_bytes, std::ostream& out, bool redraw, const Clock& clock)
    : total_bytes_(total_bytes),
      out_(out),
      redraw_(redraw),
      clock_(clock),
      began_(clock.Now()),
      marks_({{.time = began_}}) {}

void Progress::DrawIfDue(int64_t failures) {
  const Mark now{.time = clock_.Now(), .bytes = bytes_};
  if (now.time - marks_.back().time < (redraw_ ? kRedrawInterval : kLineInterval)) return;
  marks_.push_back(now);
  while (marks_.size() > 1 && marks_.front().time < began_ + kSettling) marks_.pop_front();
  while (marks_.size() > 2 && marks_[1].time <= now.time - kPaceWindow) marks_.pop_front();
  Draw(static_cast<double>(now.bytes) / static_cast<double>(std::max(total_bytes_, now.bytes)),
       failures);
}

void Progress::Finish(int64_t failures) {
  Draw(1, failures);
  if (redraw_) out_ << '\n';
}

void Progress::Draw(double share, int64_t failures) const {
  std::string line = redraw_ ? "\r\x1b[K" : "";
  if (total_bytes_ > 0) {
    absl::StrAppendFormat(&line, "[%-*s] %3d%%  ", kBarWidth,
                          std::string(static_cast<size_t>(share * kBarWidth), '#'),
                          static_cast<int>(100 * share));
  }
  absl::StrAppendFormat(&line, "%d lines, %.0f/s", lines(),
                        static_cast<double>(lines()) / ToSeconds(clock_.Now() - began_));
  if (failures > 0) absl::StrAppendFormat(&line, ", %d failed", failures);
  const auto& [first, last] = std::pair(marks_.front(), marks_.back());
  if (share < 1 && last.time - first.time >= kSettling && last.bytes > first.bytes) {
    const double pace =
        static_cast<double>(last.bytes - first.bytes) / ToSeconds(last.time - first.time);
    absl::StrAppendFormat(&line, ", %.0f s left",
                          static_cast<double>(total_bytes_ - last.bytes) / pace);
  }
  out_ << line << (redraw_ ? "" : "\n");
}

}  // namespace lengthwise
