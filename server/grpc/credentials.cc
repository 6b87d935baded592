#include "server/grpc/credentials.h"

#include <vector>

#include "absl/status/status_macros.h"
#include "grpcpp/security/tls_credentials_options.h"

namespace lengthwise {

absl::StatusOr<TlsCredentials> TlsCredentials::Create(const TlsFiles& files) {
  TlsCredentials made;
  made.provider_ = std::make_shared<grpc::experimental::InMemoryCertificateProvider>();
  ABSL_RETURN_IF_ERROR(made.Renew(files));
  ABSL_ASSIGN_OR_RETURN(auto options,
                        grpc::experimental::TlsServerCredentialsOptions::Create(made.provider_));
  if (!files.client_authorities.empty()) {
    options.set_root_certificate_provider(made.provider_);
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  made.credentials_ = grpc::experimental::TlsServerCredentials(options);
  return made;
}

absl::Status TlsCredentials::Renew(const TlsFiles& files) const {
  if (!files.client_authorities.empty())
    ABSL_RETURN_IF_ERROR(provider_->UpdateRoot(files.client_authorities));
  return provider_->UpdateIdentityKeyCertPair(
      std::vector<grpc::experimental::IdentityKeyOrSignerCertPair>{
          {.private_key = files.key, .certificate_chain = files.chain}});
}

std::optional<std::string_view> FindHeader(const grpc::CallbackServerContext& context,
                                           const char* name) {
  const auto header = context.client_metadata().find(name);
  if (header == context.client_metadata().end()) return std::nullopt;
  return std::string_view(header->second.data(), header->second.size());
}

std::string JoinHeaders(const grpc::CallbackServerContext& context, const char* name) {
  std::string all;
  for (auto [header, end] = context.client_metadata().equal_range(name); header != end; ++header)
    all.append(all.empty() ? "" : ",").append(header->second.data(), header->second.size());
  return all;
}

absl::Status Authorize(const BearerToken& token, const grpc::CallbackServerContext& context) {
  return token.required() ? token.Check(FindHeader(context, "authorization")) : absl::OkStatus();
}

}  // namespace lengthwise
