#include "core/engine/call.h"

#include <algorithm>
#include <utility>

namespace lengthwise {

void Call::Keep(size_t row, std::span<const View> outputs) {
  for (const View& output : outputs) kept[row].push_back(ToHostTensor(output));
}

void Call::Answer(std::span<const size_t> rows, const RowOutputs* outputs, size_t first_output) && {
  if (!failure.ok()) return std::move(job.answer)(failure);
  absl::StatusOr<RowOutputs> answer =
      RowOutputs(job.rows.size(), outputs != nullptr ? outputs->outputs() : kept.front().size());
  for (size_t row = 0; row < kept.size(); ++row) {
    std::ranges::transform(kept[row], (*answer)[row].begin(), ViewOf);
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    std::ranges::copy((*outputs)[first_output + i], (*answer)[rows[i]].begin());
  }
  std::move(job.answer)(answer);
}

void AnswerAll(Calls calls) {
  for (std::unique_ptr<Call>& call : calls) std::move(*call).Answer();
}

Batch Batch::Slice(size_t first, size_t count) const {
  const auto slice = [&](const auto& all) {
    return std::vector(all.begin() + first, all.begin() + first + count);
  };
  return {.rows = slice(rows), .calls = slice(calls), .indices = slice(indices)};
}

}  // namespace lengthwise
