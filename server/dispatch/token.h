// Who may call.
#ifndef LENGTHWISE_SERVER_DISPATCH_TOKEN_H_
#define LENGTHWISE_SERVER_DISPATCH_TOKEN_H_

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"

namespace lengthwise {

class BearerToken {
 public:
  // If `token` is empty, every call is let in.
  explicit BearerToken(std::string token) : token_(std::move(token)) {}

  // Unauthenticated unless the call's header `authorization` is "Bearer TOKEN".
  absl::Status Check(std::optional<std::string_view> authorization) const;

  bool required() const { return !token_.empty(); }

 private:
  std::string token_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_TOKEN_H_
