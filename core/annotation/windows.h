// Where an over-long input is cut into windows, and where their outputs are joined again.
#ifndef LENGTHWISE_CORE_ANNOTATION_WINDOWS_H_
#define LENGTHWISE_CORE_ANNOTATION_WINDOWS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

#include "core/annotation/signature.h"

namespace lengthwise {

// `size` cells of an axis, from `start`.
struct Interval {
  int64_t end() const { return start + size; }
  bool operator==(const Interval&) const = default;

  int64_t start = 0;
  int64_t size = 0;
};

// The distance from one window's start to the next.
int64_t WindowStride(const LengthSpec& length);

// The windows of ops::local(x, max, WindowStride(length)), and one more that ends with the input
// if they leave a tail. That one reaches back as far as `align` lets it, for context.
//   max 6, overlap 2, align 2, total 13  ->  [0, 6) [4, 10) [8, 13)
std::vector<Interval> CutWindows(const LengthSpec& length, int64_t total);

// Whether the label is the windowed length, or a formula of that length alone.
bool FollowsWindows(const Signature& signature, int label);

// The index, among the output's item axes, of the one along which its windows are joined.
// -1 if it has no single such axis, and gains a window axis instead.
int JoinAxis(const Signature& signature, const Leaf& output);

// Where `window`'s output lies along `label` in the joined output. Requires FollowsWindows.
absl::StatusOr<Interval> OutputInterval(const Signature& signature, int label, Interval window);

// The part of each interval that is kept when neighbours meet in the middle of their overlap.
//   [0, 6) [4, 10) [8, 13)  ->  [0, 5) [5, 9) [9, 13)
std::vector<Interval> MeetHalfway(std::span<const Interval> intervals);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ANNOTATION_WINDOWS_H_
