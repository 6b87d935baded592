#include "core/probing/probe.h"

#include <algorithm>
#include <chrono>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/base/status.h"
#include "core/base/time.h"
#include "core/grouping/pricing.h"

namespace lengthwise {
namespace {

absl::StatusOr<RowOutputs> StartAndFinish(const Signature& signature, BatchRunner& runner,
                                          const Rows& rows) {
  const absl::Status started = runner.Start(rows);
  absl::StatusOr<RowOutputs> outputs = started.ok() ? runner.Finish() : started;
  if (outputs.ok()) return outputs;
  return About(absl::StrCat("on ", DescribeBatch(signature, rows)), outputs.status());
}

}  // namespace

absl::StatusOr<std::vector<Answer>> RunBatch(const Signature& signature, BatchRunner& runner,
                                             const Rows& rows) {
  ABSL_ASSIGN_OR_RETURN(const RowOutputs outputs, StartAndFinish(signature, runner, rows));
  std::vector<Answer> answers(outputs.rows());
  for (size_t row = 0; row < answers.size(); ++row) {
    for (const View& output : outputs[row]) answers[row].push_back(ToHostTensor(output));
  }
  return answers;
}

absl::StatusOr<double> TimeBatch(const Signature& signature, BatchRunner& runner,
                                 const Rows& rows) {
  const TimePoint began = std::chrono::steady_clock::now();
  ABSL_RETURN_IF_ERROR(StartAndFinish(signature, runner, rows).status());
  return ToSeconds(std::chrono::steady_clock::now() - began);
}

absl::StatusOr<double> TimeBatch(const Signature& signature, BatchRunner& runner, const Rows& rows,
                                 SharedDevice::Tenant& tenant) {
  SharedDevice::Turn turn = tenant.AwaitTurn();
  absl::StatusOr<double> seconds = TimeBatch(signature, runner, rows);
  turn.End(/*more=*/true);
  return seconds;
}

std::string DescribeLengths(const Signature& signature, const Lengths& lengths) {
  std::string text;
  for (size_t label = 0; label < lengths.size(); ++label) {
    absl::StrAppend(&text, label == 0 ? "" : ", ", signature.labels[label], "=", lengths[label]);
  }
  return text;
}

std::string DescribeBatch(const Signature& signature, const Rows& rows) {
  Tally tally;
  for (const Row* row : rows) tally.Add(row->lengths);
  const bool one = rows.size() == 1;
  const std::string count = absl::StrCat(rows.size(), one ? " row" : " rows");
  if (tally.longest.empty()) return count;
  return absl::StrCat(count, one ? " of " : " of up to ",
                      DescribeLengths(signature, tally.longest));
}

}  // namespace lengthwise
