// inference.GRPCInferenceService.
#ifndef LENGTHWISE_SERVER_SERVICE_H_
#define LENGTHWISE_SERVER_SERVICE_H_

#include <memory>

#include "grpcpp/impl/service_type.h"

#include "server/health.h"
#include "server/in_flight.h"
#include "server/repository.h"
#include "server/security.h"

namespace lengthwise {

// The first three must outlive the service, and the service its server. No handler blocks.
std::unique_ptr<grpc::Service> MakeInferenceService(Repository& repository, InFlight& in_flight,
                                                    const Health& health, BearerToken token);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_SERVICE_H_
