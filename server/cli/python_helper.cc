#include "server/cli/python_helper.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "core/json/json.h"

namespace lengthwise {
namespace {

constexpr int kCannotStart = 127;

// It asks for the package first, so that a Python without it ends as quietly as no Python does.
constexpr const char* kScript =
    "import importlib.util as u, runpy, sys; u.find_spec('lengthwise') or sys.exit(127); "
    "runpy.run_module('lengthwise.helper', run_name='__main__')";

}  // namespace

std::string PathForHelper(std::string_view path) { return absl::BytesToHexString(path); }

absl::StatusOr<std::unique_ptr<PythonHelper>> PythonHelper::Start(const std::string& task,
                                                                  const nlohmann::json& arguments,
                                                                  std::string purpose) {
  const char* const chosen = std::getenv("LENGTHWISE_PYTHON");
  const char* const python = chosen != nullptr && *chosen != '\0' ? chosen : "python3";
  const std::string text = FormatJson(arguments);
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, purpose);
  const pid_t process = fork();
  if (process == 0) {
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, nullptr);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(ends[1], STDOUT_FILENO);
    // With -P, nothing is imported from the current folder.
    execlp(python, python, "-P", "-c", kScript, task.c_str(), text.c_str(), nullptr);
    _exit(kCannotStart);
  }
  const int failure = errno;
  close(ends[1]);
  if (process > 0)
    return std::make_unique<PythonHelper>(process, fdopen(ends[0], "rb"), std::move(purpose));
  close(ends[0]);
  return absl::ErrnoToStatus(failure, purpose);
}

absl::StatusOr<std::string> PythonHelper::Run(const std::string& task,
                                              const nlohmann::json& arguments,
                                              std::string purpose) {
  ABSL_ASSIGN_OR_RETURN(const auto helper, Start(task, arguments, std::move(purpose)));
  std::string output;
  for (int byte = 0; (byte = std::fgetc(helper->output_)) != EOF;)
    output.push_back(static_cast<char>(byte));
  const absl::Status ended = helper->Wait();
  absl::StripTrailingAsciiWhitespace(&output);
  if (output.starts_with(kFailureMark)) return Invalid("%s", output.substr(1));
  ABSL_RETURN_IF_ERROR(ended);
  return output;
}

PythonHelper::PythonHelper(pid_t process, std::FILE* output, std::string purpose)
    : process_(process), output_(output), purpose_(std::move(purpose)) {}

PythonHelper::~PythonHelper() {
  if (process_ > 0) kill(process_, SIGKILL);
  Wait().IgnoreError();
  if (output_ != nullptr) static_cast<void>(std::fclose(output_));
}

std::FILE* PythonHelper::TakeOutput() { return std::exchange(output_, nullptr); }

absl::Status PythonHelper::Wait() {
  if (process_ <= 0) return absl::OkStatus();
  int status = -1;
  while (waitpid(process_, &status, 0) < 0 && errno == EINTR) {
  }
  process_ = 0;
  if (status == 0) return absl::OkStatus();
  if (WIFEXITED(status) && WEXITSTATUS(status) == kCannotStart) {
    return absl::FailedPreconditionError(
        absl::StrCat(purpose_,
                     " needs the Python package lengthwise; install its wheel, and if python3 does "
                     "not have it, set LENGTHWISE_PYTHON to the interpreter that does"));
  }
  return absl::AbortedError(absl::StrCat(purpose_, " stopped early, with ",
                                         WIFSIGNALED(status)
                                             ? absl::StrCat("signal ", WTERMSIG(status))
                                             : absl::StrCat("status ", WEXITSTATUS(status))));
}

}  // namespace lengthwise
