#include "server/cli/process.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "absl/strings/str_cat.h"

namespace lengthwise {
namespace {

void MaskHangup(int how) {
  sigset_t hangup;
  sigemptyset(&hangup);
  sigaddset(&hangup, SIGHUP);
  pthread_sigmask(how, &hangup, nullptr);
}

void BeforeLibraries(int /*argc*/, char** /*argv*/, char** /*environment*/) {
  MaskHangup(SIG_BLOCK);
  // The wrong way round, so that using one still fails.
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(descriptor, F_GETFD) < 0)
      open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

[[gnu::section(".preinit_array"), gnu::used]] constexpr auto kBeforeLibraries = BeforeLibraries;

}  // namespace

void LetHangupIn() { MaskHangup(SIG_UNBLOCK); }

// The flag belongs to the open file, which other processes share, so it is opened anew.
void StopBlocking(int descriptor) {
  struct stat facts = {};
  if (fstat(descriptor, &facts) != 0 || (!S_ISFIFO(facts.st_mode) && isatty(descriptor) == 0))
    return;
  const int own =
      open(absl::StrCat("/proc/self/fd/", descriptor).c_str(), O_WRONLY | O_NONBLOCK | O_NOCTTY);
  if (own < 0) return;
  dup2(own, descriptor);
  close(own);
}

}  // namespace lengthwise
