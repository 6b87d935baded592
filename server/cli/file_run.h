// A file's lines, through a model and into an output.
#ifndef LENGTHWISE_SERVER_CLI_FILE_RUN_H_
#define LENGTHWISE_SERVER_CLI_FILE_RUN_H_

#include <cstdint>

#include "absl/status/statusor.h"

#include "core/base/line_reader.h"
#include "server/cli/commands.h"
#include "server/cli/output.h"

namespace lengthwise {

// The window of lines in hand. More gives the Grouper more to choose from.
inline constexpr int64_t kMostRowsInHand = 2048;

struct FileJob {
  const Model& model;
  const RunFlags& flags;
  const WireRequest& request;  // What each line asks, but for its item.
  const ResultFormat& format;
  Output& output;
};

// Passes over the lines that `job.output` already has, if they are the same, and runs the others. A
// line that fails is counted, and is no error. It does not finish the output.
absl::StatusOr<JobTally> RunLines(const FileJob& job, LineReader reader);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_CLI_FILE_RUN_H_
