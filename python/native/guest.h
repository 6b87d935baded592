// What keeps the binding from crashing the interpreter that it is a guest of.
#ifndef LENGTHWISE_PYTHON_NATIVE_GUEST_H_
#define LENGTHWISE_PYTHON_NATIVE_GUEST_H_

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <memory>
#include <stdexcept>
#include <utility>

#include "absl/status/status.h"

#include "core/base/catching.h"
#include "core/json/json.h"

namespace lengthwise {

// Runs `work`, which returns a Status or a StatusOr, with the interpreter lock released.
template <typename Work>
auto WithoutLock(const Work& work) {
  PyThreadState* const state = PyEval_SaveThread();
  auto result = Catching(work);
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    // Python is exiting, and has begun to unwind this daemon thread. Destructors on the way would
    // touch its objects with no lock.
    while (true) pause();
  }
  return result;
}

// Raises ValueError.
inline void Require(const absl::Status& status) {
  if (!status.ok()) throw std::invalid_argument(AsUtf8(std::string(status.message())));
}

// Shares an object that has threads. In a forked child those are gone, so there it is neither used
// nor destroyed.
template <typename T>
class ForkGuard {
 public:
  explicit ForkGuard(std::shared_ptr<T> object) : object_(std::move(object)) {}
  ~ForkGuard() {
    // NOLINTNEXTLINE(bugprone-unused-return-value,clang-analyzer-cplusplus.NewDeleteLeaks)
    if (!IsAtHome()) std::make_unique<std::shared_ptr<T>>(std::move(object_)).release();
  }

  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

  bool IsAtHome() const { return getpid() == process_; }

  // Raises RuntimeError in a forked child.
  const std::shared_ptr<T>& Get() const {
    if (IsAtHome()) return object_;
    throw std::runtime_error(
        "this model was loaded before the process forked, and its threads stayed behind. Call "
        "lengthwise.load in this process, or pass the model to it pickled, which loads it again.");
  }

 private:
  std::shared_ptr<T> object_;
  const pid_t process_ = getpid();
};

}  // namespace lengthwise

#endif  // LENGTHWISE_PYTHON_NATIVE_GUEST_H_
