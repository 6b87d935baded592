// Keeps an exception from costing more than the request or batch that caused it.
#ifndef LENGTHWISE_CORE_BASE_CATCHING_H_
#define LENGTHWISE_CORE_BASE_CATCHING_H_

#include <exception>

#include "absl/status/status.h"

namespace lengthwise {

// ResourceExhausted if memory ran out, else Internal. The message is one short line, without the
// backtrace or the listing that LibTorch adds.
absl::Status FromException(const std::exception& error);

// Calls `function`, which returns a Status or a StatusOr, and turns what it throws into one.
template <typename Function>
auto Catching(const Function& function) -> decltype(function()) {
  try {
    return function();
  } catch (const std::exception& error) {
    return FromException(error);
  } catch (...) {
    return absl::InternalError("an exception of an unknown type was thrown");
  }
}

// For clean-up, whose failure nobody could act on.
template <typename Function>
void IgnoringErrors(const Function& function) {
  Catching([&] {
    function();
    return absl::OkStatus();
  }).IgnoreError();
}

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_BASE_CATCHING_H_
