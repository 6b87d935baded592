// The page that Prometheus scrapes.
#ifndef LENGTHWISE_SERVER_METRICS_PORT_H_
#define LENGTHWISE_SERVER_METRICS_PORT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "prometheus/collectable.h"
#include "prometheus/exposer.h"
#include "serving/repository.h"

#include "core/engine/shared_device.h"

namespace lengthwise {

// Serves /metrics for as long as it lives. A model's series come and go with its listing.
class Exposition {
 public:
  // `repository` and `devices` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Exposition>> Start(const std::string& address,
                                                           Repository& repository,
                                                           const DevicePool& devices);

  int port() const { return exposer_->GetListeningPorts().at(0); }

 private:
  std::shared_ptr<prometheus::Collectable> page_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_METRICS_PORT_H_
