// How `lengthwise run` writes a result.
#ifndef LENGTHWISE_SERVER_CLI_RESULT_FORMAT_H_
#define LENGTHWISE_SERVER_CLI_RESULT_FORMAT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "core/model/wire_request.h"
#include "server/cli/commands.h"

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

  // Whether the rows are not yet the file, which Pack makes from all of them.
  virtual bool NeedsPacking() const { return false; }
  virtual absl::Status Pack(const std::string& /*rows*/, const std::string& /*file*/) const {
    return absl::OkStatus();
  }
};

// A JSON object on each line.
std::unique_ptr<ResultFormat> JsonLinesFormat();

// A NumPy array with a row for each line that is asked for as `request` is. A line that fails has a
// row of NaN, or of 0 if the type has none, and its error is logged.
absl::StatusOr<std::unique_ptr<ResultFormat>> NpyFormat(const Model& model,
                                                        const WireRequest& request);

// A table with the kept columns, one for each output, `truncated` and `error`. If `input` is
// Parquet too, kept columns have their types from it. An error if the Python package cannot write
// one.
absl::StatusOr<std::unique_ptr<ResultFormat>> ParquetFormat(const std::string& input);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_CLI_RESULT_FORMAT_H_
