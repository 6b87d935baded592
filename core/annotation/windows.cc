#include "core/annotation/windows.h"

#include <algorithm>

#include "absl/status/status_macros.h"

namespace lengthwise {
namespace {

bool DependsOnWindows(const Signature& signature, int label) {
  if (label == signature.windowed) return true;
  if (label < 0 || label >= std::ssize(signature.lengths)) return false;
  const std::optional<Formula>& formula = signature.lengths[label].formula;
  return formula && std::ranges::any_of(formula->Labels(), [&](int source) {
           return DependsOnWindows(signature, source);
         });
}

absl::StatusOr<int64_t> SizeAt(const Signature& signature, int label, int64_t input_length) {
  std::vector<int64_t> sizes(signature.labels.size());
  sizes[signature.windowed] = input_length;
  for (int id = static_cast<int>(signature.input_length_count); id <= label; ++id) {
    if (!FollowsWindows(signature, id)) continue;
    ABSL_ASSIGN_OR_RETURN(sizes[id], signature.lengths[id].formula->Evaluate(sizes));
  }
  return sizes[label];
}

}  // namespace

int64_t WindowStride(const LengthSpec& length) {
  return (*length.max - length.window->overlap) / length.window->align * length.window->align;
}

std::vector<Interval> CutWindows(const LengthSpec& length, int64_t total) {
  const int64_t width = *length.max;
  const int64_t align = length.window->align;
  const int64_t last = (std::max<int64_t>(total - width, 0) + align - 1) / align * align;
  std::vector<Interval> windows;
  for (int64_t start = 0; start < last; start += WindowStride(length)) {
    windows.push_back({.start = start, .size = width});
  }
  windows.push_back({.start = last, .size = total - last});
  return windows;
}

bool FollowsWindows(const Signature& signature, int label) {
  if (label == signature.windowed) return true;
  return DependsOnWindows(signature, label) &&
         std::ranges::all_of(signature.lengths[label].formula->Labels(),
                             [&](int source) { return FollowsWindows(signature, source); });
}

int JoinAxis(const Signature& signature, const Leaf& output) {
  const auto depends = [&](const LeafAxis& axis) {
    return axis.is_length() && DependsOnWindows(signature, axis.id);
  };
  if (std::ranges::count_if(output.item_axes, depends) != 1) return -1;
  const auto axis = std::ranges::find_if(output.item_axes, depends);
  return FollowsWindows(signature, axis->id) ? static_cast<int>(axis - output.item_axes.begin())
                                             : -1;
}

absl::StatusOr<Interval> OutputInterval(const Signature& signature, int label, Interval window) {
  ABSL_ASSIGN_OR_RETURN(const int64_t size, SizeAt(signature, label, window.size));
  ABSL_ASSIGN_OR_RETURN(const int64_t end, SizeAt(signature, label, window.end()));
  return Interval{.start = end - size, .size = size};
}

std::vector<Interval> MeetHalfway(std::span<const Interval> intervals) {
  std::vector<Interval> kept;
  int64_t start = 0;
  for (size_t i = 0; i < intervals.size(); ++i) {
    const bool last = i + 1 == intervals.size();
    const int64_t end =
        last ? intervals[i].end() : (intervals[i + 1].start + intervals[i].end()) / 2;
    kept.push_back({.start = start, .size = end - start});
    start = end;
  }
  return kept;
}

}  // namespace lengthwise
