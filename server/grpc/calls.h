// Takes every call of the inference service, and carries out ModelInfer and ModelStreamInfer.
#ifndef LENGTHWISE_SERVER_GRPC_CALLS_H_
#define LENGTHWISE_SERVER_GRPC_CALLS_H_

#include <memory>

#include "absl/status/status.h"
#include "grpcpp/generic/callback_generic_service.h"

#include "server/net/roster.h"
#include "server/parts.h"

namespace lengthwise {

// The one place where our statuses become gRPC's.
grpc::Status ToGrpc(const absl::Status& status);

// gRPC would read all of a generated unary method's request before we heard of the call. A generic
// service is told first, and reads when there is room. It answers unknown methods too, with
// UNIMPLEMENTED. It must outlive its server, and `roster` must outlive it.
std::unique_ptr<grpc::CallbackGenericService> MakeInferenceCalls(const ServiceParts& parts,
                                                                 Roster& roster);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_CALLS_H_
