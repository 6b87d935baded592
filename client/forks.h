// gRPC's threads do not survive fork(), so a call in the child would wait for ever.
#ifndef LENGTHWISE_CLIENT_FORKS_H_
#define LENGTHWISE_CLIENT_FORKS_H_

#include "absl/status/status.h"

namespace lengthwise::client {

// FailedPrecondition in the child of a fork that was made while gRPC was running, and after this
// was first called.
absl::Status CheckNotForked();

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_FORKS_H_
