// Work that the program hands to the Python package: exporting, and reading and writing tables.
#ifndef LENGTHWISE_SERVER_CLI_PYTHON_HELPER_H_
#define LENGTHWISE_SERVER_CLI_PYTHON_HELPER_H_

#include <sys/types.h>

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace lengthwise {

// A process of `python -m lengthwise.helper`, whose module describes the tasks. The interpreter is
// $LENGTHWISE_PYTHON, or else python3. It ends with this object, or with the calling thread.
class PythonHelper {
 public:
  // A line of its output that starts with this says why it has failed, and is its last.
  static constexpr char kFailureMark = '!';

  // `purpose`, such as "reading a.csv", is for the error if there is no Python package.
  static absl::StatusOr<std::unique_ptr<PythonHelper>> Start(const std::string& task,
                                                             const nlohmann::json& arguments,
                                                             std::string purpose);

  // Runs it to its end, and gives its output.
  static absl::StatusOr<std::string> Run(const std::string& task, const nlohmann::json& arguments,
                                         std::string purpose);

  PythonHelper(pid_t process, std::FILE* output, std::string purpose);
  ~PythonHelper();

  PythonHelper(const PythonHelper&) = delete;
  PythonHelper& operator=(const PythonHelper&) = delete;

  // The caller closes it.
  std::FILE* TakeOutput();

  // Once its output has ended: whether that was whole.
  absl::Status Wait();

 private:
  pid_t process_;
  std::FILE* output_;
  std::string purpose_;
};

// A path in JSON, which can hold only UTF-8. The helper undoes it.
std::string PathForHelper(std::string_view path);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_CLI_PYTHON_HELPER_H_
