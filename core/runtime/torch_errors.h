// Where LibTorch's exceptions become statuses.
#ifndef LENGTHWISE_CORE_RUNTIME_TORCH_ERRORS_H_
#define LENGTHWISE_CORE_RUNTIME_TORCH_ERRORS_H_

#include <exception>

#include "absl/status/status.h"

namespace lengthwise {

// ResourceExhausted if memory ran out, else Internal. The message is one short line, with no trace.
absl::Status FromException(const std::exception& error);

// Calls `function`, which returns a Status or a StatusOr, and turns what it throws into one.
template <typename Function>
auto CatchTorch(const Function& function) -> decltype(function()) {
  try {
    return function();
  } catch (const std::exception& error) {
    return FromException(error);
  }
}

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_TORCH_ERRORS_H_
