#include "server/dispatch/token.h"

#include <openssl/crypto.h>

#include <utility>

#include "absl/strings/match.h"

namespace lengthwise {

void BearerToken::Set(std::string token) {
  const MutexLock lock(mutex_);
  token_ = std::move(token);
}

absl::Status BearerToken::Check(std::optional<std::string_view> authorization) const {
  constexpr std::string_view kScheme = "Bearer ";
  if (!required()) return absl::OkStatus();
  if (!authorization) {
    return absl::UnauthenticatedError("send the header authorization: Bearer TOKEN");
  }
  const MutexLock lock(mutex_);
  if (!token_.empty() && absl::StartsWithIgnoreCase(*authorization, kScheme) &&
      authorization->size() == kScheme.size() + token_.size() &&
      CRYPTO_memcmp(authorization->data() + kScheme.size(), token_.data(), token_.size()) == 0) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError("the bearer token is wrong");
}

}  // namespace lengthwise
