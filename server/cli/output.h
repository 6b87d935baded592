// Where `lengthwise run` puts its results.
#ifndef LENGTHWISE_SERVER_CLI_OUTPUT_H_
#define LENGTHWISE_SERVER_CLI_OUTPUT_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

#include "server/cli/result_format.h"

namespace lengthwise {

// How far a job has come: the lines whose results are whole and written.
struct JobTally {
  int64_t lines = 0;
  uint32_t input_crc = 0;  // Of those lines.
  int64_t failures = 0;
  std::string first_failure;
};

// What a job's results depend on, besides its input.
struct JobIdentity {
  std::string model;
  std::string flags;
};

// Takes one row for each line, in order. After an error, nothing more may be written. Not
// thread-safe.
class Output {
 public:
  // With an empty `path`, standard output. A pipe or a device is written as the rows come.
  //
  // A file is written as PATH.partial, and takes its name only when it is finished. Beside it,
  // .PATH.resume says how far it has come, and is the lock against a second job. With `resume`, it
  // goes on from there, or refuses if anything has changed. `format` must outlive it.
  static absl::StatusOr<std::unique_ptr<Output>> Open(const std::string& path, bool resume,
                                                      const JobIdentity& identity,
                                                      const ResultFormat& format);

  virtual ~Output() = default;

  // What an earlier run left.
  virtual JobTally resumed() const { return {}; }

  // `tally` counts these rows too.
  virtual absl::Status Append(std::string_view rows, const JobTally& tally) = 0;

  // Gives the file that holds the results. A job with failures does not replace an earlier output.
  virtual absl::StatusOr<std::string> Finish() = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_CLI_OUTPUT_H_
