// inference.GRPCInferenceService.
#ifndef LENGTHWISE_SERVER_GRPC_SERVICE_H_
#define LENGTHWISE_SERVER_GRPC_SERVICE_H_

#include <memory>

#include "grpcpp/impl/service_type.h"
#include "serving/in_flight.h"
#include "serving/model_manager.h"
#include "serving/repository.h"
#include "serving/task_thread.h"

#include "server/grpc/health.h"
#include "server/grpc/security.h"

namespace lengthwise {

// What the calls act on. It must outlive the service.
struct ServiceParts {
  Repository& repository;
  InFlight& in_flight;
  const Health& health;
  ModelManager* manager;  // Null unless callers may load and unload.
  TaskThread& manager_thread;
};

// The service must outlive its server. No handler blocks.
std::unique_ptr<grpc::Service> MakeInferenceService(const ServiceParts& parts, BearerToken token);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_SERVICE_H_
