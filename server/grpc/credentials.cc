#include "server/grpc/credentials.h"

#include "absl/status/status_macros.h"

#include "core/base/secrets.h"

namespace lengthwise {

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(const Settings& settings) {
  if (settings.tls_cert.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  auto& [key, chain] = options.pem_key_cert_pairs.emplace_back();
  ABSL_ASSIGN_OR_RETURN(chain, ReadPem("tls_cert:", settings.tls_cert, "CERTIFICATE"));
  ABSL_ASSIGN_OR_RETURN(key, ReadPem("tls_key:", settings.tls_key, "PRIVATE KEY"));
  if (!settings.tls_client_ca.empty()) {
    ABSL_ASSIGN_OR_RETURN(options.pem_root_certs,
                          ReadPem("tls_client_ca:", settings.tls_client_ca, "CERTIFICATE"));
    options.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
  }
  return grpc::SslServerCredentials(options);
}

std::optional<std::string_view> FindHeader(const grpc::CallbackServerContext& context,
                                           const char* name) {
  const auto header = context.client_metadata().find(name);
  if (header == context.client_metadata().end()) return std::nullopt;
  return std::string_view(header->second.data(), header->second.size());
}

absl::Status Authorize(const BearerToken& token, const grpc::CallbackServerContext& context) {
  return token.required() ? token.Check(FindHeader(context, "authorization")) : absl::OkStatus();
}

}  // namespace lengthwise
