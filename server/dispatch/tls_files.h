// The server's certificate, which both ports use.
#ifndef LENGTHWISE_SERVER_DISPATCH_TLS_FILES_H_
#define LENGTHWISE_SERVER_DISPATCH_TLS_FILES_H_

#include <string>

#include "absl/status/statusor.h"

#include "config/settings.h"

namespace lengthwise {

// Their text, in PEM.
struct TlsFiles {
  // Requires that TLS is on. An error unless the key is the certificate's own, which for a moment
  // during a renewal it is not.
  static absl::StatusOr<TlsFiles> Read(const Settings& settings);

  std::string chain;
  std::string key;
  std::string client_authorities;  // Empty unless clients need certificates.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_TLS_FILES_H_
