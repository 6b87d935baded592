#include "server/stop_signal.h"

#include <unistd.h>

#include <atomic>
#include <chrono>

namespace lengthwise {
namespace {

std::atomic<void (*)(std::string_view)> log_from_signal;

void GiveUp(int signal) {
  log_from_signal.load()("giving up on the calls that are left");
  _exit(signal == SIGALRM ? 1 : 128 + signal);
}

}  // namespace

StopSignal::StopSignal(void (*log)(std::string_view message)) {
  log_from_signal = log;
  sigemptyset(&signals_);
  sigaddset(&signals_, SIGTERM);
  sigaddset(&signals_, SIGINT);
  sigaddset(&signals_, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  // A scraper or a reader of the log that goes away must not end the server.
  std::signal(SIGPIPE, SIG_IGN);
}

void StopSignal::Fail(const absl::Status& why) {
  const MutexLock lock(mutex_);
  failure_.Update(why);
  pthread_kill(waiter_, SIGTERM);  // NOLINT(bugprone-bad-signal-to-kill-thread): it is blocked.
}

absl::Status StopSignal::failure() const {
  const MutexLock lock(mutex_);
  return failure_;
}

void StopSignal::Wait(absl::FunctionRef<void()> on_hangup) {
  int signal = 0;
  while (sigwait(&signals_, &signal) == 0 && signal == SIGHUP) on_hangup();
  std::signal(SIGINT, GiveUp);
  sigdelset(&signals_, SIGTERM);
  sigdelset(&signals_, SIGHUP);
  pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
}

void StopSignal::ExitAfter(Duration time) {
  std::signal(SIGALRM, GiveUp);
  alarm(std::chrono::ceil<std::chrono::seconds>(time).count());
}

}  // namespace lengthwise
