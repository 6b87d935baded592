// One serving process.
#ifndef LENGTHWISE_SERVER_SERVER_H_
#define LENGTHWISE_SERVER_SERVER_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"

#include "config/settings.h"
#include "core/model/model.h"

namespace lengthwise {

// What a server needs from the program around it.
struct ServerHost {
  ModelLoader loader;
  int64_t (*dropped_log_lines)();
  void (*log_from_signal)(std::string_view message);

  // Must not return. For when a thread is inside a model, and cannot be joined.
  void (*exit_now)(const absl::Status& outcome);
};

// Until SIGTERM or SIGINT, after which it finishes the calls that it has accepted. Call it before
// any other thread starts.
absl::Status Serve(const std::string& directory, const Settings& settings, const ServerHost& host);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_SERVER_H_
