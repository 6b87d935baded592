#include "core/engine/open_request.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace lengthwise {

// A caller's own timer fires a little before ours. The gap is the time in transit, plus gRPC's
// rounding of the timeout, which grows with its size.
absl::Status WhyCancelled(TimePoint arrived, TimePoint deadline, TimePoint now) {
  if (deadline != kNever &&
      deadline - now <= std::chrono::milliseconds(10) + (deadline - arrived) / 20) {
    return absl::DeadlineExceededError("the deadline passed");
  }
  return absl::CancelledError("the caller went away");
}

void OpenRequest::Keep(size_t row, std::span<const View> outputs) {
  for (const View& output : outputs) kept[row].push_back(ToHostTensor(output));
}

void OpenRequest::Answer(std::span<const RowId> rows, const RowOutputs* outputs,
                         size_t first_output) && {
  const Timings timings{.queued = started.value_or(ended) - arrived,
                        .running = ended - started.value_or(ended),
                        .last_batch = last_batch};
  if (!failure.ok()) return std::move(on_outputs)(failure, timings);
  absl::StatusOr<RowOutputs> answer =
      RowOutputs(demand.rows.size(), outputs != nullptr ? outputs->outputs() : kept.front().size());
  for (size_t row = 0; row < kept.size(); ++row) {
    std::ranges::transform(kept[row], (*answer)[row].begin(), ViewOf);
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    std::ranges::copy((*outputs)[first_output + i], (*answer)[rows[i].index].begin());
  }
  std::move(on_outputs)(answer, timings);
}

void AnswerAll(SettledRequests requests) {
  for (std::unique_ptr<OpenRequest>& request : requests) std::move(*request).Answer();
}

Batch Batch::Slice(size_t first, size_t count) const {
  const auto slice = [&](const auto& all) {
    return std::vector(all.begin() + first, all.begin() + first + count);
  };
  return {.rows = slice(rows), .ids = slice(ids)};
}

size_t Batch::RowsOfRequest(size_t first) const {
  size_t end = first;
  while (end < size() && ids[end].request == ids[first].request) ++end;
  return end - first;
}

}  // namespace lengthwise
