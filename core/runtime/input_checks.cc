#include "core/runtime/input_checks.h"

#include <cstdlib>
#include <mutex>

namespace lengthwise {
namespace {

constexpr const char* kChecksVariable = "AOTI_RUNTIME_CHECK_INPUTS";

struct Waiters {
  std::mutex mutex;
  int count = 0;
  bool set_variable = false;
};

Waiters& AllWaiters() {
  static Waiters waiters;
  return waiters;
}

}  // namespace

InputChecks::InputChecks() {
  Waiters& waiters = AllWaiters();
  const std::scoped_lock lock(waiters.mutex);
  ++waiters.count;
  if (std::getenv(kChecksVariable) != nullptr) return;
  waiters.set_variable = setenv(kChecksVariable, "1", /*replace=*/0) == 0;
}

void InputChecks::NoteRun() {
  if (!waiting_.exchange(false)) return;
  Waiters& waiters = AllWaiters();
  const std::scoped_lock lock(waiters.mutex);
  if (--waiters.count > 0 || !waiters.set_variable) return;
  unsetenv(kChecksVariable);
  waiters.set_variable = false;
}

}  // namespace lengthwise
