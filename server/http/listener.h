// The HTTP port. A few threads serve all of its connections.
#ifndef LENGTHWISE_SERVER_HTTP_LISTENER_H_
#define LENGTHWISE_SERVER_HTTP_LISTENER_H_

#include <memory>

#include "absl/status/statusor.h"

#include "server/dispatch/tls_files.h"
#include "server/http/call.h"

namespace lengthwise::http {

// Its destructor closes every connection, so the dispatcher must have drained by then.
class Listener {
 public:
  // At `site.settings.http`, or `metrics` if it has only those. `tls` is null if that is off.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const Site& site, const TlsFiles* tls);

  virtual ~Listener() = default;

  virtual int port() const = 0;

  // Takes no more connections, and returns once what has been sent on the others has arrived.
  virtual void AwaitDelivery() = 0;

  // For new connections. Thread-safe.
  virtual absl::Status RenewTls(const TlsFiles& files) = 0;
};

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_LISTENER_H_
