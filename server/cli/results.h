// Where `lengthwise run` puts its results.
#ifndef LENGTHWISE_SERVER_CLI_RESULTS_H_
#define LENGTHWISE_SERVER_CLI_RESULTS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

#include "core/model/model.h"
#include "core/rows/owned_item.h"
#include "server/cli/commands.h"

namespace lengthwise {

// Of one line of the input.
struct Result {
  int64_t line = 0;
  std::map<std::string, std::string> kept;  // As JSON.
  absl::StatusOr<NamedTensors> outputs;
  bool truncated = false;
};

// Takes one result for each line, in order. Not thread-safe.
class Results {
 public:
  virtual ~Results() = default;

  // How many an earlier run left, which this one goes on from.
  virtual int64_t resumed() const = 0;

  // Writing and flushing give false once anything has been lost.
  virtual bool Write(const Result& result) = 0;
  virtual bool Flush() = 0;
};

// A JSON object on each line, in `flags.output` or on standard output.
absl::StatusOr<std::unique_ptr<Results>> OpenJsonLines(const RunFlags& flags);

// A NumPy array with a row for each line. A line that fails has a row of NaN, or of 0 if the type
// has none, and its error is logged. The file is whole after each Flush.
absl::StatusOr<std::unique_ptr<Results>> OpenNpy(const RunFlags& flags, const Signature& signature,
                                                 const OutputChoice& outputs);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_CLI_RESULTS_H_
