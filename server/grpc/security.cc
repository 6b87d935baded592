#include "server/grpc/security.h"

#include <algorithm>
#include <fstream>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"

#include "core/base/status.h"

namespace lengthwise {
namespace {

absl::StatusOr<std::string> ReadSecret(std::string_view setting, const std::string& file) {
  constexpr size_t kMostBytes = size_t{1} << 20;
  std::ifstream stream(file, std::ios::binary);
  std::string text(kMostBytes, '\0');
  text.resize(stream.read(text.data(), std::ssize(text)).gcount());
  if (text.empty()) return Invalid("%s: %s is missing, empty or unreadable", setting, file);
  return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
}

absl::StatusOr<std::string> ReadPem(std::string_view setting, const std::string& file,
                                    std::string_view kind) {
  ABSL_ASSIGN_OR_RETURN(std::string text, ReadSecret(setting, file));
  if (absl::StrContains(text, absl::StrCat(kind, "-----"))) return text;
  return Invalid("%s: %s has no %s in PEM form", setting, file, kind);
}

// Takes as long wherever the first difference is.
bool SecretEquals(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference |= static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(const Settings& settings) {
  if (settings.tls_cert.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  auto& [key, chain] = options.pem_key_cert_pairs.emplace_back();
  ABSL_ASSIGN_OR_RETURN(chain, ReadPem("tls_cert", settings.tls_cert, "CERTIFICATE"));
  ABSL_ASSIGN_OR_RETURN(key, ReadPem("tls_key", settings.tls_key, "PRIVATE KEY"));
  if (!settings.tls_client_ca.empty()) {
    ABSL_ASSIGN_OR_RETURN(options.pem_root_certs,
                          ReadPem("tls_client_ca", settings.tls_client_ca, "CERTIFICATE"));
    options.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
  }
  return grpc::SslServerCredentials(options);
}

absl::StatusOr<BearerToken> BearerToken::Read(const std::string& file) {
  BearerToken bearer;
  if (file.empty()) return bearer;
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadSecret("token_file", file));
  bearer.token_ = absl::StripAsciiWhitespace(text);
  if (!bearer.token_.empty() && std::ranges::all_of(bearer.token_, absl::ascii_isgraph))
    return bearer;
  return Invalid("token_file: %s must hold one word of printable ASCII", file);
}

absl::Status BearerToken::Check(const grpc::CallbackServerContext& context) const {
  if (token_.empty()) return absl::OkStatus();
  constexpr std::string_view kScheme = "Bearer ";
  const auto header = context.client_metadata().find("authorization");
  if (header == context.client_metadata().end()) {
    return absl::UnauthenticatedError("send the header authorization: Bearer TOKEN");
  }
  const std::string_view value(header->second.data(), header->second.size());
  if (absl::StartsWithIgnoreCase(value, kScheme) &&
      SecretEquals(value.substr(kScheme.size()), token_)) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError("the bearer token is wrong");
}

}  // namespace lengthwise
