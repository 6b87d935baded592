// One state behind both kinds of probe: ServerLive and ServerReady, and grpc.health.v1.
#ifndef LENGTHWISE_SERVER_GRPC_HEALTH_H_
#define LENGTHWISE_SERVER_GRPC_HEALTH_H_

#include <cstdint>
#include <vector>

#include "grpcpp/health_check_service_interface.h"

#include "core/base/mutex.h"

namespace lengthwise {

// In grpc.health.v1, the service "liveness" says whether the server is live. "", "readiness" and
// "inference.GRPCInferenceService" say whether it is ready. Thread-safe.
class Health {
 public:
  enum class Phase : uint8_t { kLoading, kReady, kStopping, kBroken };

  // `service` must last until the last call to Advance.
  void Publish(grpc::HealthCheckServiceInterface& service) {
    const MutexLock lock(mutex_);
    services_.push_back(&service);
    Announce();
  }

  // Phases only move forward; an earlier one is ignored, and gives false.
  bool Advance(Phase phase) {
    const MutexLock lock(mutex_);
    if (phase <= phase_) return false;
    phase_ = phase;
    Announce();
    return true;
  }

  bool live() const { return phase() != Phase::kBroken; }
  bool ready() const { return phase() == Phase::kReady; }
  bool stopping() const { return phase() > Phase::kReady; }

 private:
  Phase phase() const {
    const MutexLock lock(mutex_);
    return phase_;
  }

  void Announce() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (grpc::HealthCheckServiceInterface* service : services_) {
      for (const char* name : {"", "readiness", "inference.GRPCInferenceService"}) {
        service->SetServingStatus(name, phase_ == Phase::kReady);
      }
      service->SetServingStatus("liveness", phase_ != Phase::kBroken);
    }
  }

  mutable Mutex mutex_;
  Phase phase_ ABSL_GUARDED_BY(mutex_) = Phase::kLoading;
  std::vector<grpc::HealthCheckServiceInterface*> services_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_HEALTH_H_
