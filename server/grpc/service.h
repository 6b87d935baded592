// inference.GRPCInferenceService, but for the calls that carry inferences.
#ifndef LENGTHWISE_SERVER_GRPC_SERVICE_H_
#define LENGTHWISE_SERVER_GRPC_SERVICE_H_

#include <memory>

#include "grpcpp/impl/service_type.h"

#include "server/parts.h"

namespace lengthwise {

// The service must outlive its server. No handler blocks.
std::unique_ptr<grpc::Service> MakeInferenceService(const ServiceParts& parts);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_SERVICE_H_
