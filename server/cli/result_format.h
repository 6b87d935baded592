// How `lengthwise run` writes a result.
#ifndef LENGTHWISE_SERVER_CLI_RESULT_FORMAT_H_
#define LENGTHWISE_SERVER_CLI_RESULT_FORMAT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "server/cli/commands.h"
#include "server/dispatch/wire_request.h"

namespace lengthwise {

// Of one line of the input.
struct Result {
  int64_t line = 0;
  std::map<std::string, std::string> kept;  // As JSON.
  absl::StatusOr<std::vector<WireOutput>> outputs;
  bool truncated = false;
};

class ResultFormat {
 public:
  virtual ~ResultFormat() = default;

  // What comes before so many rows. Its size is always the same.
  virtual std::string Header(int64_t /*rows*/) const { return ""; }

  virtual std::string Row(const Result& result) const = 0;
};

// A JSON object on each line.
std::unique_ptr<ResultFormat> JsonLinesFormat();

// A NumPy array with a row for each line that is asked for as `request` is. A line that fails has a
// row of NaN, or of 0 if the type has none, and its error is logged.
absl::StatusOr<std::unique_ptr<ResultFormat>> NpyFormat(const Model& model,
                                                        const WireRequest& request);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_CLI_RESULT_FORMAT_H_
