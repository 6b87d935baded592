// A request from its admission to its answer.
#ifndef LENGTHWISE_CORE_ENGINE_OPEN_REQUEST_H_
#define LENGTHWISE_CORE_ENGINE_OPEN_REQUEST_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

#include "core/engine/observer.h"
#include "core/scheduling/demand.h"

namespace lengthwise {

// Called exactly once, outside any lock, on any thread. The outputs are valid during the call only.
// It must not throw, and holds up a worker while it runs.
using OnOutputs = absl::AnyInvocable<void(const absl::StatusOr<RowOutputs>&, Timings) &&>;

// DeadlineExceeded if a caller that goes away at `now` has most likely timed out, else Cancelled.
absl::Status WhyCancelled(TimePoint arrived, TimePoint deadline, TimePoint now);

struct OpenRequest {
  // Copies one row's outputs, to outlive their batch. Threads may keep different rows at once.
  void Keep(size_t row, std::span<const View> outputs);

  // Answers with the failure, or else with the kept outputs and, for `rows`, those that begin at
  // `first_output` in `outputs`.
  void Answer(std::span<const RowId> rows = {}, const RowOutputs* outputs = nullptr,
              size_t first_output = 0) &&;

  Demand demand;
  OnOutputs on_outputs;
  TimePoint arrived;
  std::optional<TimePoint> started;
  TimePoint ended;
  BatchSummary last_batch;
  int64_t unsettled_rows = 0;  // Those that wait or run. Whoever settles the last answers it.
  absl::Status failure;
  std::vector<std::vector<HostTensor>> kept;  // By row. Empty if it has only one.
};

// Requests that no longer have a row waiting or running, on their way to be answered.
using SettledRequests = std::vector<std::unique_ptr<OpenRequest>>;

void AnswerAll(SettledRequests requests);

// Rows that run together. Each request's rows are adjacent.
struct Batch {
  size_t size() const { return rows.size(); }
  Batch Slice(size_t first, size_t count) const;

  // How many rows, from `first` on, belong to the same request.
  size_t RowsOfRequest(size_t first) const;

  std::vector<const Row*> rows;
  std::vector<RowId> ids;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_OPEN_REQUEST_H_
