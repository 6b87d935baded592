// The process_* series that Prometheus's own client libraries offer.
#ifndef LENGTHWISE_SERVER_DISPATCH_PROCESS_METRICS_H_
#define LENGTHWISE_SERVER_DISPATCH_PROCESS_METRICS_H_

#include "prometheus/registry.h"

namespace lengthwise {

// Adds their present values. Those that /proc does not give are left out.
void NoteProcess(prometheus::Registry& registry);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_PROCESS_METRICS_H_
