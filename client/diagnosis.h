// Why none of a name's addresses can be reached.
#ifndef LENGTHWISE_CLIENT_DIAGNOSIS_H_
#define LENGTHWISE_CLIENT_DIAGNOSIS_H_

#include <chrono>
#include <future>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "client/credentials.h"

namespace lengthwise::client {

// gRPC reports only the address that failed last. With `localhost`, a refusal from ::1 can so hide
// a bad certificate at 127.0.0.1. This tries each address by itself. Thread-safe.
class Diagnosis {
 public:
  // Whether gRPC's `error` about `address` may hide others.
  static bool MightHelp(std::string_view address, std::string_view error);

  Diagnosis(std::string address, Credentials credentials)
      : address_(std::move(address)), credentials_(std::move(credentials)) {}

  // Each address's own error, within about a second. Calls that fail together share one round of
  // tries, which runs on a thread of its own.
  std::shared_future<std::string> Reasons();

 private:
  const std::string address_;
  const Credentials credentials_;
  std::mutex mutex_;  // Guards the members below.
  std::chrono::steady_clock::time_point stale_at_;
  std::shared_future<std::string> reasons_;
};

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_DIAGNOSIS_H_
