#include "server/dispatch/tls_files.h"

#include <openssl/pem.h>
#include <openssl/x509.h>

#include <memory>

#include "absl/status/status_macros.h"

#include "core/base/secrets.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

// Null if the text has none, or needs a passphrase.
template <typename Object>
auto ParsePem(const std::string& text, Object* (*read)(BIO*, Object**, pem_password_cb*, void*),
              void (*release)(Object*)) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> source(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  return std::unique_ptr<Object, decltype(release)>(
      read(source.get(), nullptr, no_passphrase, nullptr), release);
}

}  // namespace

absl::StatusOr<TlsFiles> TlsFiles::Read(const Settings& settings) {
  TlsFiles files;
  ABSL_ASSIGN_OR_RETURN(files.chain, ReadPem("tls_cert:", settings.tls_cert, "CERTIFICATE"));
  ABSL_ASSIGN_OR_RETURN(files.key, ReadPem("tls_key:", settings.tls_key, "PRIVATE KEY"));
  ABSL_ASSIGN_OR_RETURN(files.client_authorities,
                        ReadPem("tls_client_ca:", settings.tls_client_ca, "CERTIFICATE"));
  const auto certificate = ParsePem(files.chain, PEM_read_bio_X509, X509_free);
  const auto key = ParsePem(files.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (certificate && key && X509_check_private_key(certificate.get(), key.get()) == 1) return files;
  return Invalid(
      "tls_key: %s does not fit the certificate %s, or one of them is damaged or encrypted",
      settings.tls_key, settings.tls_cert);
}

}  // namespace lengthwise
