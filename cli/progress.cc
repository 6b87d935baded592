#include "cli/progress.h"

#include <algorithm>
#include <chrono>
#include <iostream>

#include "absl/strings/str_format.h"

namespace lengthwise {
namespace {

constexpr int kBarWidth = 30;
constexpr Duration kRedrawInterval = std::chrono::milliseconds(100);
constexpr Duration kLineInterval = std::chrono::seconds(5);

}  // namespace

Progress::Progress(int64_t total_bytes, bool redraw)
    : total_bytes_(total_bytes),
      redraw_(redraw),
      began_(std::chrono::steady_clock::now()),
      drawn_at_(began_) {}

void Progress::Advance(int64_t bytes, bool failed) {
  bytes_ += bytes;
  ++lines_;
  failures_ += failed ? 1 : 0;
  const TimePoint now = std::chrono::steady_clock::now();
  if (now - drawn_at_ < (redraw_ ? kRedrawInterval : kLineInterval)) return;
  drawn_at_ = now;
  Draw(static_cast<double>(bytes_) / static_cast<double>(std::max(total_bytes_, bytes_)));
}

void Progress::Finish() {
  Draw(1);
  if (redraw_) std::cerr << '\n';
}

void Progress::Draw(double share) const {
  const double seconds = ToSeconds(std::chrono::steady_clock::now() - began_);
  std::string line = redraw_ ? "\r\x1b[K" : "";
  if (total_bytes_ > 0) {
    absl::StrAppendFormat(&line, "[%-*s] %3d%%  ", kBarWidth,
                          std::string(static_cast<size_t>(share * kBarWidth), '#'),
                          static_cast<int>(100 * share));
  }
  absl::StrAppendFormat(&line, "%d lines, %.0f/s", lines_, static_cast<double>(lines_) / seconds);
  if (failures_ > 0) absl::StrAppendFormat(&line, ", %d failed", failures_);
  if (share < 1) absl::StrAppendFormat(&line, ", %.0f s left", seconds * (1 - share) / share);
  std::cerr << line << (redraw_ ? "" : "\n");
}

}  // namespace lengthwise
