// An admitted job, from the queue to its answer.
#ifndef LENGTHWISE_CORE_ENGINE_CALL_H_
#define LENGTHWISE_CORE_ENGINE_CALL_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"

#include "core/engine/job.h"

namespace lengthwise {

// Whoever takes it out of the Queue owns it, and answers it.
struct Call {
  // Copies one row's outputs, to outlive their batch. Threads may keep different rows at once.
  void Keep(size_t row, std::span<const View> outputs);

  // Answers with the failure, or else with the kept outputs and these borrowed ones.
  void Answer(std::span<const size_t> rows = {}, const RowOutputs* outputs = nullptr,
              size_t first_output = 0) &&;

  Job job;
  Ticket ticket = 0;
  TimePoint arrived;
  int64_t queued = 0;   // Its rows that wait,
  int64_t running = 0;  // and those in batches.
  bool started = false;
  absl::Status failure;
  std::vector<std::vector<HostTensor>> kept;  // By row. Sized at admission if it has several.
};

using Calls = std::vector<std::unique_ptr<Call>>;

// Answers calls that have failed, or whose rows have all been kept.
void AnswerAll(Calls calls);

// Rows taken from the queue together. Each call's rows are adjacent.
struct Batch {
  size_t size() const { return rows.size(); }
  Batch Slice(size_t first, size_t count) const;

  std::vector<const Row*> rows;
  std::vector<Call*> calls;     // For each row,
  std::vector<size_t> indices;  // and its index in that call.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ENGINE_CALL_H_
