// A file's lines, through a model and into an output.
#ifndef LENGTHWISE_SERVER_CLI_FILE_RUN_H_
#define LENGTHWISE_SERVER_CLI_FILE_RUN_H_

#include <memory>

#include "absl/status/statusor.h"
#include "local/local_model.h"

#include "server/cli/commands.h"
#include "server/cli/input.h"
#include "server/cli/output.h"

namespace lengthwise {

struct FileJob {
  std::shared_ptr<const LocalModel> model;
  const RunFlags& flags;
  const WireRequest& request;  // What each line asks, but for its item.
  const ResultFormat& format;
  Output& output;
};

// Passes over the lines that `job.output` already has, if they are the same, and runs the others. A
// line that fails is counted, and is no error. It does not finish the output.
absl::StatusOr<JobTally> RunLines(const FileJob& job, Input& input);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_CLI_FILE_RUN_H_
