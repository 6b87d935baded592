#include "client/forks.h"

#include <grpc/grpc.h>
#include <pthread.h>

#include <atomic>
#include <cstdlib>

namespace lengthwise::client {
namespace {

std::atomic<bool> grpc_ran_at_fork = false;
std::atomic<bool> is_forked = false;

void BeforeFork() {
  // Whoever sets this has gRPC's own way to start again in a child.
  grpc_ran_at_fork =
      std::getenv("GRPC_ENABLE_FORK_SUPPORT") == nullptr && grpc_is_initialized() != 0;
}

void InChild() { is_forked = grpc_ran_at_fork.load(); }

}  // namespace

absl::Status CheckNotForked() {
  [[maybe_unused]] static const int kWatching = pthread_atfork(BeforeFork, nullptr, InChild);
  if (!is_forked) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process was forked while its parent had a client, and gRPC cannot run in it; fork "
      "before making any client, or exec");
}

}  // namespace lengthwise::client
