// Where Prometheus scrapes.
#ifndef LENGTHWISE_SERVER_METRICS_PORT_H_
#define LENGTHWISE_SERVER_METRICS_PORT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "prometheus/collectable.h"
#include "prometheus/exposer.h"

namespace lengthwise {

// Serves /metrics for as long as it lives.
class MetricsPort {
 public:
  static absl::StatusOr<MetricsPort> Open(const std::string& address,
                                          std::shared_ptr<prometheus::Collectable> page);

  int port() const { return exposer_->GetListeningPorts().at(0); }

 private:
  std::shared_ptr<prometheus::Collectable> page_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_METRICS_PORT_H_
