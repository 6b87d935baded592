// A port that takes gRPC calls. This header is all that the rest of the server knows of gRPC.
#ifndef LENGTHWISE_SERVER_GRPC_LISTENER_H_
#define LENGTHWISE_SERVER_GRPC_LISTENER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"

#include "config/settings.h"
#include "server/dispatch/tls_files.h"
#include "server/parts.h"

namespace lengthwise {

// Each offers grpc.health.v1. There the service "liveness" says whether the server is live, and "",
// "readiness" and "inference.GRPCInferenceService" say whether it is ready. A listener must last
// until the last change of its Health.
class GrpcListener {
 public:
  // `tls` is null if that is off.
  static absl::StatusOr<std::unique_ptr<GrpcListener>> ForInference(const Settings& settings,
                                                                    const MemoryBudget& budget,
                                                                    const ServiceParts& parts,
                                                                    const TlsFiles* tls);

  // With no TLS, and nothing else.
  static absl::StatusOr<std::unique_ptr<GrpcListener>> ForHealth(const std::string& address,
                                                                 Health& health, LimitLog& limits);

  virtual ~GrpcListener() = default;

  virtual int port() const = 0;

  // For new connections. Thread-safe.
  virtual absl::Status RenewTls(const TlsFiles& files) = 0;

  // Waits until what it has sent has arrived. It then closes its connections, and cancels the calls
  // that are still open after a moment.
  virtual void Shutdown() = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_LISTENER_H_
