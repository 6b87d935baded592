// Who may connect, and who may call.
#ifndef LENGTHWISE_SERVER_GRPC_SECURITY_H_
#define LENGTHWISE_SERVER_GRPC_SECURITY_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_context.h"

#include "config/settings.h"

namespace lengthwise {

// Plain text, TLS or mutual TLS, as the settings say.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(const Settings& settings);

class BearerToken {
 public:
  // With no file, every call is let in.
  static absl::StatusOr<BearerToken> Read(const std::string& file);

  // Unauthenticated unless the call has the header "authorization: Bearer TOKEN".
  absl::Status Check(const grpc::CallbackServerContext& context) const;

 private:
  std::string token_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_SECURITY_H_
