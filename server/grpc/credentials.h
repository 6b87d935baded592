// Who may connect, and who may call.
#ifndef LENGTHWISE_SERVER_GRPC_CREDENTIALS_H_
#define LENGTHWISE_SERVER_GRPC_CREDENTIALS_H_

#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_context.h"

#include "config/settings.h"
#include "server/dispatch/token.h"

namespace lengthwise {

// Plain text, TLS or mutual TLS, as the settings say.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(const Settings& settings);

std::optional<std::string_view> FindHeader(const grpc::CallbackServerContext& context,
                                           const char* name);

absl::Status Authorize(const BearerToken& token, const grpc::CallbackServerContext& context);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_CREDENTIALS_H_
