// Who may connect, and who may call.
#ifndef LENGTHWISE_SERVER_GRPC_CREDENTIALS_H_
#define LENGTHWISE_SERVER_GRPC_CREDENTIALS_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/security/tls_certificate_provider.h"
#include "grpcpp/server_context.h"

#include "server/dispatch/tls_files.h"
#include "server/dispatch/token.h"

namespace lengthwise {

// TLS or mutual TLS, with files that can be replaced while the server runs.
class TlsCredentials {
 public:
  static absl::StatusOr<TlsCredentials> Create(const TlsFiles& files);

  // For new connections. Thread-safe.
  absl::Status Renew(const TlsFiles& files) const;

  const std::shared_ptr<grpc::ServerCredentials>& get() const { return credentials_; }

 private:
  std::shared_ptr<grpc::experimental::InMemoryCertificateProvider> provider_;
  std::shared_ptr<grpc::ServerCredentials> credentials_;
};

std::optional<std::string_view> FindHeader(const grpc::CallbackServerContext& context,
                                           const char* name);

// All the headers of that name, between commas.
std::string JoinHeaders(const grpc::CallbackServerContext& context, const char* name);

absl::Status Authorize(const BearerToken& token, const grpc::CallbackServerContext& context);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_CREDENTIALS_H_
