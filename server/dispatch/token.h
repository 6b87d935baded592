// Who may call.
#ifndef LENGTHWISE_SERVER_DISPATCH_TOKEN_H_
#define LENGTHWISE_SERVER_DISPATCH_TOKEN_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

#include "core/base/mutex.h"

namespace lengthwise {

// Thread-safe.
class BearerToken {
 public:
  // If it is `required`, no call is let in until it has been set. Otherwise every call is.
  explicit BearerToken(bool required) : required_(required) {}

  // An empty one lets nobody in.
  void Set(std::string token);

  // Unauthenticated unless the call's header `authorization` is "Bearer TOKEN".
  absl::Status Check(std::optional<std::string_view> authorization) const;

  bool required() const { return required_; }

 private:
  const bool required_;
  mutable Mutex mutex_;
  std::string token_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_TOKEN_H_
