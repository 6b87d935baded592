#include "client/credentials.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "absl/status/status_macros.h"

#include "core/base/secrets.h"
#include "core/base/status.h"

namespace lengthwise::client {
namespace {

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

// gRPC would report a wrong file only later, as a server that is out of reach.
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

}  // namespace

absl::StatusOr<Credentials> Credentials::Read(const ClientOptions& options) {
  Credentials credentials{.channel = grpc::InsecureChannelCredentials()};
  if (options.tls) {
    ABSL_ASSIGN_OR_RETURN(const grpc::SslCredentialsOptions ssl, ReadTls(*options.tls));
    credentials.channel = grpc::SslCredentials(ssl);
  }
  ABSL_ASSIGN_OR_RETURN(const std::string token, ReadToken("the token file", options.token_file));
  if (!token.empty()) credentials.authorization = "Bearer " + token;
  return credentials;
}

}  // namespace lengthwise::client
