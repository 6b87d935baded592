// inference.GRPCInferenceService, but for the calls that carry inferences.
#ifndef LENGTHWISE_SERVER_GRPC_SERVICE_H_
#define LENGTHWISE_SERVER_GRPC_SERVICE_H_

#include <memory>

#include "grpcpp/generic/callback_generic_service.h"
#include "grpcpp/impl/service_type.h"

#include "server/parts.h"

namespace lengthwise {

// It answers ServerLive, and leaves the other methods to calls.h. It must outlive its server.
std::unique_ptr<grpc::Service> MakeInferenceService(const Health& health);

// Null if there is no such method. It does not block. `parts` must outlive the call.
grpc::ServerGenericBidiReactor* StartQuery(const ServiceParts& parts,
                                           const grpc::GenericCallbackServerContext& context);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_SERVICE_H_
