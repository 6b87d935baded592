#include "client/credentials.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <algorithm>
#include <fstream>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

#include "core/base/status.h"

namespace lengthwise::client {
namespace {

// A bundle of all the public authorities takes about a quarter of this.
constexpr size_t kMostBytes = size_t{1} << 20;

absl::StatusOr<std::string> ReadFile(std::string_view role, const std::string& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string text(kMostBytes + 1, '\0');
  text.resize(stream.read(text.data(), std::ssize(text)).gcount());
  if (text.empty()) return Invalid("%s %s is missing, empty or unreadable", role, file);
  if (text.size() > kMostBytes) return Invalid("%s %s is over the limit of 1 MiB", role, file);
  return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
}

// Empty if `file` is. gRPC would report a wrong file only later, as a server that is out of reach.
absl::StatusOr<std::string> ReadPem(std::string_view role, const std::string& file,
                                    std::string_view kind) {
  if (file.empty()) return "";
  ABSL_ASSIGN_OR_RETURN(std::string text, ReadFile(role, file));
  if (absl::StrContains(text, absl::StrCat(kind, "-----"))) return text;
  return Invalid("%s %s has no %s in PEM form", role, file, kind);
}

template <typename T, typename Read>
std::unique_ptr<T, void (*)(T*)> ParsePem(const std::string& text, Read read, void (*release)(T*)) {
  const std::unique_ptr<BIO, int (*)(BIO*)> source(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  // With no passphrase at all, OpenSSL would ask for one on the terminal.
  char passphrase[] = "";
  return {read(source.get(), nullptr, nullptr, passphrase), release};
}

// Given a pair that does not match, gRPC leaves every call waiting until its deadline.
bool KeyFits(const grpc::SslCredentialsOptions& ssl) {
  const auto certificate = ParsePem(ssl.pem_cert_chain, PEM_read_bio_X509, X509_free);
  const auto key = ParsePem(ssl.pem_private_key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  const bool fits = certificate && key && X509_check_private_key(certificate.get(), key.get()) == 1;
  ERR_clear_error();
  return fits;
}

absl::StatusOr<grpc::SslCredentialsOptions> ReadTls(const TlsOptions& tls) {
  if (tls.cert_file.empty() != tls.key_file.empty()) {
    return Invalid("mutual TLS needs both a certificate and its key");
  }
  grpc::SslCredentialsOptions ssl;
  ABSL_ASSIGN_OR_RETURN(ssl.pem_root_certs, ReadPem("the CA file", tls.ca_file, "CERTIFICATE"));
  ABSL_ASSIGN_OR_RETURN(ssl.pem_cert_chain,
                        ReadPem("the certificate file", tls.cert_file, "CERTIFICATE"));
  ABSL_ASSIGN_OR_RETURN(ssl.pem_private_key, ReadPem("the key file", tls.key_file, "PRIVATE KEY"));
  if (tls.key_file.empty() || KeyFits(ssl)) return ssl;
  return Invalid("%s is not the unencrypted key of the certificate in %s", tls.key_file,
                 tls.cert_file);
}

absl::StatusOr<std::string> ReadAuthorization(const std::string& file) {
  if (file.empty()) return "";
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadFile("the token file", file));
  const std::string_view token = absl::StripAsciiWhitespace(text);
  if (token.empty() || !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return Invalid("the token file %s must hold one word of printable ASCII", file);
  }
  return absl::StrCat("Bearer ", token);
}

}  // namespace

absl::StatusOr<Credentials> Credentials::Read(const ClientOptions& options) {
  Credentials credentials{.channel = grpc::InsecureChannelCredentials()};
  if (options.tls) {
    ABSL_ASSIGN_OR_RETURN(const grpc::SslCredentialsOptions ssl, ReadTls(*options.tls));
    credentials.channel = grpc::SslCredentials(ssl);
  }
  ABSL_ASSIGN_OR_RETURN(credentials.authorization, ReadAuthorization(options.token_file));
  return credentials;
}

}  // namespace lengthwise::client
